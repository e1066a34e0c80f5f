"""Decide which of the chosen overlays an installation needs."""

import contextlib
import fnmatch
import sys
from dataclasses import dataclass, field
from typing import TypeVar

from patcher.errors import BadInput, PatcherError
from patcher.patching.catalog import Selection
from patcher.patching.overlay import ByTree, Edits, Needless, Skipped, Unfit
from patcher.patching.receipt import OverlayRecord
from patcher.patching.shapes import require_shape
from patcher.tree.installation import Installation

_T = TypeVar("_T")


class Required(BadInput):
    """An overlay that is left out is one that another needs."""


@dataclass
class Resolution:
    installation: Installation
    selection: Selection
    kernel_equipped: bool
    records: dict[str, OverlayRecord] = field(default_factory=dict)
    edits: dict[str, Edits] = field(default_factory=dict)  # Of the overlays to apply.
    unfit: dict[str, str] = field(default_factory=dict)  # Overlays that stop the run, and why.
    _yielded: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        for name in self.selection.wanted:
            if self.selection.catalog[name].package == self.installation.package:
                self._consider(name, ())

    def payload(self, name: str) -> dict[str, bytes]:
        """The code that an overlay adds here, by its path within the package."""
        catalog = self.selection.catalog
        return {
            path: data
            for owner in (name, *catalog[name].payloads_of)
            for patterns in [self._for_tree(owner, "payload", catalog[owner].payload)]
            for path, data in catalog.payload(owner).items()
            if any(_is_below(path.split("/", 2)[2], pattern) for pattern in patterns)
        }

    def _consider(self, name: str, dependants: tuple[str, ...]) -> OverlayRecord:
        if name in dependants:
            raise BadInput(f"Overlays require each other: {' -> '.join((*dependants, name))}")
        if name not in self.records or (name in self._yielded and self._is_asked_for(*dependants)):
            try:
                self.records[name] = self._fit(name, dependants)
            except Needless as reason:
                self.records[name] = OverlayRecord(name, "needless", str(reason))
            except Skipped as reason:
                self.records[name] = OverlayRecord(name, "skipped", str(reason))
            except Unfit as reason:
                self.records[name] = OverlayRecord(name, "skipped", str(reason))
                self.unfit[name] = str(reason)
        return self.records[name]

    def _fit(self, name: str, dependants: tuple[str, ...]) -> OverlayRecord:
        overlay = self.selection.catalog[name]
        traps = self.selection.catalog.mended_by(name)
        mends = tuple(trap.name for trap in traps if trap.is_present(self.installation))
        if traps and not mends:
            files = [
                it.file_in(self.installation) for it in traps if it.concerns(self.installation)
            ]
            if any(map(self.installation.has, files)):
                raise Needless("the tree doesn't have this fault")
            raise Needless(
                f"the tree has no {files[0]}" if files else "for the engine of 0.6.3 only"
            )
        rival = self._for_tree(name, "yields_to", overlay.yields_to or "")
        self._yielded.discard(name)
        if rival and not self._is_asked_for(name, *dependants):
            self._yielded.add(name)
            raise Needless(f"{rival}; for ours, ask with --with {name}")
        insisting = overlay.on_request if self._is_asked_for(name) else None
        edits = self._for_tree(name, "edits", overlay.edits if insisting is None else insisting)
        self._require_effect(name, dependants)
        guarded = [file for file in overlay.guarded if edits.get(file)]
        if guarded and self.kernel_equipped and not self._is_asked_for(name):
            reason = (
                f"it edits {', '.join(guarded)}, which this image's kernels may rely on; "
                f"ask for it with --with {name}"
            )
            return OverlayRecord(name, "withheld", reason)
        bases = list(map(self.selection.catalog.identify, overlay.builds_on))
        if not self._is_asked_for(name) and (out := self.selection.excluded & {*bases}):
            raise Skipped(f"it builds on {min(out)}, which is left out")
        requires = self._for_tree(name, "requires", overlay.requires)
        for required in (*map(self.selection.catalog.identify, requires), *bases):
            if required in self.selection.excluded:
                raise Required(f"{name} requires {required}, which is left out")
            if self.selection.catalog[required].package != overlay.package:
                raise BadInput(f"{name} requires {required}, which patches another package")
            state = self._consider(required, (*dependants, name)).state
            if state in ("skipped", "withheld"):
                raise Skipped(f"it requires {required}, which is {state}")
        self.edits[name] = edits
        remark = "" if self._is_asked_for(name) else self._for_tree(name, "remark", overlay.remark)
        # Only the literal () is left out of a receipt, and Python 3.10 has other empty tuples.
        return OverlayRecord(name, "applied", remark or "", mends=mends or ())

    def _require_effect(self, name: str, dependants: tuple[str, ...]) -> None:
        overlay, selection = self.selection.catalog[name], self.selection
        for other in map(selection.catalog.identify, overlay.overridden_by):
            if self._is_asked_for(other):
                raise Needless(f"{other} is asked for, and takes its place")
        for other in map(selection.catalog.identify, overlay.extends):
            if other in dependants:
                continue
            found = self._consider(other, ()) if other in selection.wanted else None
            if found is None or found.state != "applied":
                why = found.reason if found else f"ask for that with --with {other}"
                raise Skipped(f"it works only with {other}, which is not applied: {why}")

    def _is_asked_for(self, *names: str) -> bool:
        return not self.selection.requested.isdisjoint(names)

    def _for_tree(self, name: str, subject: str, given: ByTree[_T]) -> _T:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Stdout may be for JSON.
                value = given(self.installation) if callable(given) else given
        except (Needless, Skipped, Unfit, PatcherError, OSError):
            raise
        except (Exception, SystemExit) as error:
            raise BadInput(f"Overlay {name} raised {type(error).__name__}: {error}") from None
        require_shape(f"Overlay {name}", subject, value)
        return value


def _is_below(path: str, pattern: str) -> bool:
    """A pattern that matches a folder takes all that is in it."""
    return all(map(fnmatch.fnmatchcase, path.split("/"), pattern.split("/")))
