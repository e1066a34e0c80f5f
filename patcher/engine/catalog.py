"""Load overlays from their folders, and choose among them."""

import difflib
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher.engine.overlay import Overlay
from patcher.errors import BadInput
from patcher.resources import data_folder
from patcher.targets import Target
from patcher.tree.modules import PACKAGES
from patcher.tree.traps import TRAPS


class Catalog:
    """The built-in overlays, and any that the user names by folder."""

    def __init__(self) -> None:
        built_in = data_folder("overlays").glob("*/overlay.py")
        self._folders = {_name(path.parent.name): path.parent for path in sorted(built_in)}
        self._loaded: dict[str, Overlay] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._folders))

    def identify(self, wanted: str) -> str:
        """The name of the overlay that a user means, by its name or the path of its folder."""
        if "/" in wanted:
            return self._add(Path(wanted).resolve())
        if _name(wanted) not in self._folders:
            close = difflib.get_close_matches(_name(wanted), self._folders, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Known: {', '.join(self._folders)}."
            raise BadInput(f"There is no overlay {wanted!r}", hint)
        return _name(wanted)

    def __getitem__(self, name: str) -> Overlay:
        if name not in self._loaded:
            self._loaded[name] = _load(self._folders[self.identify(name)] / "overlay.py")
        return self._loaded[name]

    def payload(self, name: str) -> dict[str, bytes]:
        """The overlay's own code, by its path within the patched package."""
        folder = self._folders[self.identify(name)] / "payload"
        return {
            f"_overlays/{name.replace('-', '_')}/{path.relative_to(folder)}": path.read_bytes()
            for path in sorted(folder.rglob("*"))
            if path.is_file() and "__pycache__" not in path.parts
        }

    def _add(self, folder: Path) -> str:
        name = _name(folder.name)
        if not (folder / "overlay.py").is_file():
            raise BadInput(f"{folder} is not an overlay: it has no overlay.py")
        if not name.replace("-", "_").isidentifier():
            raise BadInput(f"{folder}: an overlay's name is letters, digits and hyphens")
        if self._folders.setdefault(name, folder) != folder:
            raise BadInput(f"{folder}: the name {name} is taken", "Rename the folder.")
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
    if both := requested & excluded:
        raise BadInput(f"{min(both)} is given to both --with and --without")
    return Selection(
        catalog, sorted({*target.overlays, *requested} - excluded), requested, excluded
    )


def _name(text: str) -> str:
    return text.lower().replace("_", "-")


def _load(path: Path) -> Overlay:
    # Not imported, which would leave bytecode in the user's folder even on a dry run.
    namespace: dict[str, object] = {"__name__": path.parent.name, "__file__": str(path)}
    try:
        exec(compile(path.read_bytes(), path, "exec"), namespace)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = "".join([f":{frame.lineno}" for frame in frames if frame.filename == str(path)][-1:])
        raise BadInput(f"{path}{line}: {type(error).__name__}: {error}") from None
    overlay = namespace.get("OVERLAY")
    if not isinstance(overlay, Overlay):
        raise BadInput(f"{path}: expected `OVERLAY = Overlay(...)`")
    if overlay.package not in PACKAGES:
        raise BadInput(f"{path}: package is {overlay.package!r}; expected {' or '.join(PACKAGES)}")
    if unknown := set(overlay.mends) - set(TRAPS):
        raise BadInput(f"{path}: there is no trap {min(unknown)!r}", f"Known: {', '.join(TRAPS)}.")
    return overlay
