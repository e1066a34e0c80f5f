"""Load overlays from their folders and diffs, and choose among them."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher import extensions
from patcher.edits.unified import is_litter
from patcher.errors import BadInput
from patcher.extensions import DECLARATION, Found, overlay_name
from patcher.patching.diffs import Diff
from patcher.patching.overlay import Overlay
from patcher.patching.shapes import require_shape
from patcher.pyfiles import declared_in
from patcher.targets import Target
from patcher.traps.known import KnownTrap
from patcher.tree.modules import PACKAGES


class Catalog:
    """The built-in overlays, those of extensions, and any that the user names by path."""

    def __init__(self) -> None:
        self._found = extensions.find(extensions.OVERLAYS)
        self._loaded: dict[str, Overlay] = {}
        self._traps: dict[str, list[KnownTrap]] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._found))

    def identify(self, wanted: str) -> str:
        """The name of the overlay that a user means: by that name, its folder or its diff."""
        if extensions.is_path(wanted):
            return self._add(Path(wanted))
        name = overlay_name(wanted)
        if name not in self._found:
            close = difflib.get_close_matches(name, self._found, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Known: {', '.join(self._found)}."
            raise BadInput(
                f"There is no overlay {wanted!r}",
                f"{hint}\nFor one of your own, write ./FOLDER, or pass --extension DIR.",
            )
        return name

    def __getitem__(self, name: str) -> Overlay:
        if name not in self._loaded:
            path = self.origin(name).path
            self._loaded[name] = _load(path) if path.name == DECLARATION else _of_diff(path)
        return self._loaded[name]

    def origin(self, name: str) -> Found:
        return self._found[self.identify(name)]

    def mended_by(self, name: str) -> list[KnownTrap]:
        """The trap in the overlay's own folder, and those that it names in `mends`."""
        if name not in self._traps:
            declaration = self.origin(name).path
            own = declaration.with_name(extensions.TRAP_DECLARATION)
            paths = [own] if declaration.name == DECLARATION and own.is_file() else []
            paths += [extensions.paths(extensions.TRAPS)[trap] for trap in self[name].mends]
            self._traps[name] = list(map(KnownTrap, dict.fromkeys(paths)))
        return self._traps[name]

    def payload(self, name: str) -> dict[str, bytes]:
        """The overlay's own code, by its path within the patched package."""
        declaration = self.origin(name).path
        folder = declaration.with_name("payload")
        paths = sorted(folder.rglob("*") if declaration.name == DECLARATION else ())
        if link := next((path for path in paths if path.is_symlink() and path.is_dir()), None):
            raise BadInput(
                f"{link}: a payload can't hold a link to a folder",
                "Copy the folder in, or make it an overlay that this one requires.",
            )
        return {
            f"_overlays/{name.replace('-', '_')}/{path.relative_to(folder)}": path.read_bytes()
            for path in paths
            if path.is_file() and not is_litter(str(path.relative_to(folder)))
        }

    def _add(self, given: Path) -> str:
        path, declaration = extensions.overlay_at(given)
        name = overlay_name(path.stem if path == declaration else path.name)
        first = self._found.setdefault(name, Found(declaration, str(path)))
        if first.path.resolve() != declaration.resolve():
            raise BadInput(f"{path}: the name {name} is taken, by {first.path}", "Rename yours.")
        return name


@dataclass(frozen=True)
class Selection:
    catalog: Catalog
    wanted: list[str]  # Sorted, so that the order of flags changes no byte.
    requested: frozenset[str]  # By --with.
    excluded: frozenset[str]


def select(target: Target, extra: Sequence[str] = (), without: Sequence[str] = ()) -> Selection:
    catalog = Catalog()
    requested = frozenset(map(catalog.identify, extra))
    excluded = frozenset(map(catalog.identify, without))
    usual = [name for name in map(overlay_name, target.overlays) if name not in excluded]
    if unknown := set(usual) - set(catalog):
        raise BadInput(
            f"The target {target.name} lists the overlay {min(unknown)!r}, and there is none",
            "Pass --extension DIR, for the folder that has it under overlays/.",
        )
    if both := requested & excluded:
        raise BadInput(f"{min(both)} is given to both --with and --without")
    return Selection(catalog, sorted({*usual, *requested}), requested, excluded)


def require_name(folder: Path) -> None:
    """An overlay's payload is imported by its folder's name."""
    if not folder.name.replace("-", "_").isidentifier():
        raise BadInput(f"{folder}: an overlay's name is letters, digits and hyphens")


def _of_diff(path: Path) -> Overlay:
    if not re.fullmatch(r"[\w.+-]+", path.stem):
        raise BadInput(f"{path}: a diff's name is letters, digits, dots and hyphens", "Rename it.")
    diff = Diff(path)
    return Overlay(summary=f"The diff {path.name}", package=diff.package, edits=diff)


def _load(path: Path) -> Overlay:
    require_name(path.parent)
    overlay = declared_in(path, Overlay)
    names = ("requires", "builds_on", "extends", "overridden_by", "payloads_of", "mends", "guarded")
    for field in (*names, "payload", "summary"):
        value = getattr(overlay, field)
        if not (callable(value) and field in ("requires", "payload")):
            require_shape(str(path), field, value)
    if overlay.package not in PACKAGES:
        raise BadInput(f"{path}: package is {overlay.package!r}; expected {' or '.join(PACKAGES)}")
    traps = extensions.find(extensions.TRAPS) if overlay.mends else {}
    if unknown := set(overlay.mends) - set(traps):
        raise BadInput(f"{path}: there is no trap {min(unknown)!r}", f"Known: {', '.join(traps)}.")
    return overlay
