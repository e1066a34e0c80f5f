"""Find overlays, traps, targets, recipes, suites and plans: patcher's own, and its users'.

An extension is a folder laid out like patcher's repository. A variable or an installed package
names it. Finding runs none of its code.
"""

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from patcher.errors import BadInput
from patcher.resources import data_folder

VARIABLE = "PATCHER_EXTENSIONS"
ENTRY_POINTS = "patcher.extensions"
BUILT_IN = "built in"


class Kind(NamedTuple):
    noun: str
    folder: str
    patterns: tuple[str, ...]


DECLARATION = "overlay.py"
TRAP_DECLARATION = "trap.py"
_DIFFS = (".patch", ".diff")
GROUPS = ("fixes", "api", "models", "lib")  # An overlay's folder may lie in one, or beside them.
_FOLDERS = ("*", *(f"{group}/*" for group in GROUPS))
OVERLAYS = Kind(
    "overlay",
    "overlays",
    (*(f"{folder}/{DECLARATION}" for folder in _FOLDERS), *(f"*{end}" for end in _DIFFS)),
)
TRAPS = Kind("trap", "overlays", tuple(f"{folder}/{TRAP_DECLARATION}" for folder in _FOLDERS))
TARGETS = Kind("target", "targets", ("*.toml",))
RECIPES = Kind("recipe", "images", ("*/recipe.toml",))
SUITES = Kind("suite", "verify/smoke", ("*.toml",))
PLANS = Kind("plan", "verify/sweep", ("*.toml",))
_KINDS = (OVERLAYS, TARGETS, RECIPES, SUITES, PLANS)


class Found(NamedTuple):
    path: Path  # The file that defines it.
    source: str  # BUILT_IN, a folder, or "package NAME".


def find(kind: Kind) -> dict[str, Found]:
    """By name. None takes another's place, or a run would depend on the order of a search."""
    found = built_in(kind)
    for folder, source in _extensions().items():
        for name, path in _named(folder / kind.folder, kind):
            first = found.setdefault(name, Found(path, source))
            if first.path.resolve() != path.resolve():
                raise BadInput(
                    f"Two {kind.noun}s are named {name}\n"
                    f"  {first.path} ({first.source})\n  {path} ({source})",
                    "Rename yours, or leave its extension out.",
                )
    return found


def paths(kind: Kind) -> dict[str, Path]:
    return {name: found.path for name, found in find(kind).items()}


def users(kind: Kind) -> dict[str, Path]:
    return {name: path for name, (path, source) in find(kind).items() if source != BUILT_IN}


def built_in(kind: Kind) -> dict[str, Found]:
    # The built-in targets lie beside their loader, which travels into a build with them.
    home = Path(__file__).with_name(kind.folder) if kind is TARGETS else data_folder(kind.folder)
    return {name: Found(path, BUILT_IN) for name, path in _named(home, kind)}


@contextlib.contextmanager
def including(folders: Iterable[str]) -> Iterator[None]:
    """Through the variable, so that the runs of patcher which this one starts see them too."""
    earlier = os.environ.get(VARIABLE, "")
    os.environ[VARIABLE] = os.pathsep.join(filter(None, (earlier, *folders)))
    try:
        yield
    finally:
        os.environ[VARIABLE] = earlier


def overlay_name(text: str) -> str:
    return text.lower().replace("_", "-")


def is_path(overlay: str) -> bool:
    return "/" in overlay or overlay.lower().endswith(_DIFFS)


def overlay_at(given: Path) -> tuple[Path, Path]:
    """The overlay's folder or diff, and the file that defines it."""
    path = Path(os.path.realpath(os.path.expanduser(given)))
    folder = path.parent if path.name == DECLARATION else path
    declaration = path if os.path.isfile(path) else folder / DECLARATION
    if not os.path.isfile(declaration):
        is_diff = path.suffix.lower() in _DIFFS
        problem = "there is no such file" if is_diff else f"it has no {DECLARATION}"
        raise BadInput(f"{folder} is not an overlay: {problem}")
    return folder, declaration


def _named(folder: Path, kind: Kind) -> Iterator[tuple[str, Path]]:
    for pattern in kind.patterns:
        for path in sorted(folder.glob(pattern)):
            name = path.parent.name if "/" in pattern else path.stem
            if not name.startswith("."):  # An editor's lock, or the ._NAME that macOS leaves.
                yield overlay_name(name) if kind in (OVERLAYS, TRAPS) else name.lower(), path


def _extensions() -> dict[Path, str]:
    named = filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))
    folders = [Path(os.path.expanduser(name)).resolve() for name in named]
    found = {folder: str(folder) for folder in folders} | _installed()
    for folder, source in found.items():
        if not any(os.path.isdir(folder / kind.folder) for kind in _KINDS):
            problem = "has nothing for patcher" if os.path.isdir(folder) else "is not a folder"
            named_by = f"--extension or {VARIABLE}" if folder in folders else source
            raise BadInput(
                f"The extension {folder}, named by {named_by}, {problem}",
                "Name the folder that holds overlays/, targets/, images/ or verify/.",
            )
    return found


@functools.cache
def _installed() -> dict[Path, str]:
    from importlib import metadata, util

    found = {}
    for point in metadata.entry_points(group=ENTRY_POINTS):
        source = f"package {point.dist.name if point.dist else point.name}"
        top, *below = point.value.split(".")
        spec = util.find_spec(top) if top.isidentifier() else None
        homes = list(spec.submodule_search_locations or ()) if spec else []
        if not homes:
            raise BadInput(
                f"The {source} names {point.value!r} in {ENTRY_POINTS}, which is no package",
                "Name the package that holds overlays/, targets/ or images/; or uninstall it.",
            )
        found[Path(homes[0], *below).resolve()] = source
    return found
