"""A unified diff as an overlay's edits: which file of an installation each of its names means."""

import fnmatch
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from patcher.edits import Change
from patcher.edits.unified import Entry, read_diff, require_allowed
from patcher.errors import BadInput
from patcher.patching.overlay import ByTree, Edits
from patcher.tree.filesystem import Kind
from patcher.tree.installation import Installation
from patcher.tree.modules import PACKAGES

_SITE = re.compile(r"^(.*/)?(site|dist)-packages/")


class Diff:
    """The edits of a diff file, for `Overlay(edits=...)`.

    `leave_out` has patterns, such as "tests/*", for those of its files that are not wanted.
    """

    def __init__(self, path: str | os.PathLike[str], *, leave_out: Sequence[str] = ()) -> None:
        self._path = Path(path)
        if not self._path.is_absolute():
            raise BadInput(
                f"Diff({str(path)!r}) would depend on the folder that patcher runs in",
                f"Write Diff(Path(__file__).parent / {str(path)!r}).",
            )
        patterns = [leave_out] if isinstance(leave_out, str) else leave_out
        self._entries = [
            entry
            for entry in read_diff(self._path)
            if not any(fnmatch.fnmatch(f"/{entry.names[0]}", f"*/{p}") for p in patterns)
        ]
        for entry in self._entries:
            require_allowed(self._path, entry)

    @property
    def package(self) -> str:
        """The package that its paths name, or vLLM if they name none."""
        # Later releases of vLLM have a model_executor/models/transformers/ of their own.
        homes = [
            place.home
            for package in PACKAGES
            for entry in self._entries
            for place in _below(package, entry)
        ]
        named = (home[-1] for home in homes if "model_executor" not in home)
        return min(named, key=lambda package: package != "vllm", default="vllm")

    def __call__(self, tree: Installation) -> dict[str, list[Change]]:
        names_package = any(_below(tree.package, entry) for entry in self._entries)
        homes = {
            place.home
            for entry in self._entries
            for place in _below(tree.package, entry)
            if not entry.diff.new_mode and tree.has(place.name)
        }
        edits: dict[str, list[Change]] = {}
        for entry in self._entries:
            places = _below(tree.package, entry)
            names = [place.name for place in places if place.agrees_with(homes)] or _beside(entry)
            if not names and not names_package:
                names = _from_inside(tree, entry)
            if not names:
                raise BadInput(
                    f"{self._path}: {entry.names[0]} is outside the {tree.package} package",
                    f"Take it out of the diff, as `git diff -- {tree.package}` does, "
                    "or with Diff(..., leave_out=[...]) in an overlay.py.",
                )
            known = (name for name in names if name in edits or tree.has(name))
            housed = (name for name in names if _has_folder_of(tree, name))
            edits.setdefault(next(known, None) or next(housed, names[0]), []).append(entry.diff)
        return edits


def combined(*parts: ByTree[Edits]) -> Callable[[Installation], Edits]:
    """Several diffs and tables of edits as one, even where they share a file."""

    def edits(tree: Installation) -> Edits:
        merged: dict[str, list[Change]] = {}
        for part in parts:
            for name, changes in (part(tree) if callable(part) else part).items():
                merged.setdefault(name, []).extend(changes)
        return merged

    return edits


class _Place(NamedTuple):
    """A path of the diff, split after a folder that may be the package."""

    home: tuple[str, ...]
    name: str

    def agrees_with(self, homes: set[tuple[str, ...]]) -> bool:
        """Where the diff's other files show the package, a namesake such as tests/vllm isn't it."""
        return self.home in homes or all(home[0] != self.home[0] for home in homes)


def _below(package: str, entry: Entry) -> list[_Place]:
    """Each folder of that name, innermost first: a checkout is often named so too."""
    found = []
    for name in entry.names:
        parts = _SITE.sub("", name).split("/")
        reach = 1 if _SITE.match(name) else len(parts) - 1
        found += [
            _Place(tuple(parts[: n + 1]), posixpath.normpath("/".join(parts[n + 1 :])))
            for n in reversed(range(reach))
            if parts[n] == package
        ]
    return found


def _beside(entry: Entry) -> list[str]:
    """A file of another installed package, for the guard to refuse."""
    return [_SITE.sub("../", name) for name in entry.names if _SITE.match(name)]


def _from_inside(tree: Installation, entry: Entry) -> list[str]:
    """The diff was made in the package's folder, or in one below it."""
    tops = {name.partition("/")[0] for name in entry.names}
    has_prefix = tops == {"b"} or len(tops) > 1  # As a/ and b/, or old/ and new/.
    names = [name.split("/", 1)[-1] if has_prefix else name for name in entry.names]
    names = [posixpath.normpath(name) for name in names if not name.startswith("/")]
    if any(map(tree.has, names)):
        return names
    if entry.diff.new_mode:
        return [name for name in names if _has_folder_of(tree, name)]
    endings = tuple(f"/{name}" for name in names)
    deeper = [path for path in tree.files.walk(tree.path) if path.endswith(endings)]
    return [posixpath.relpath(deeper[0], tree.path)] if len(deeper) == 1 else names


def _has_folder_of(tree: Installation, name: str) -> bool:
    return bool(tree.files.find(posixpath.dirname(f"{tree.path}/{name}"), Kind.FOLDER))
