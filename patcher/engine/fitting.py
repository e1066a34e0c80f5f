"""Decide which of the chosen overlays an installation needs."""

from dataclasses import dataclass, field

from patcher.engine.catalog import Selection
from patcher.engine.overlay import Edits, Needless, Skipped
from patcher.engine.receipt import OverlayRecord
from patcher.errors import BadInput, PatcherError
from patcher.tree.installation import Installation
from patcher.tree.traps import TRAPS


@dataclass
class Fitting:
    installation: Installation
    selection: Selection
    kernel_equipped: bool
    records: dict[str, OverlayRecord] = field(default_factory=dict)
    edits: dict[str, Edits] = field(default_factory=dict)  # Of the overlays to apply.

    def __post_init__(self) -> None:
        for name in self.selection.wanted:
            if self.selection.catalog[name].package == self.installation.package:
                self._consider(name, ())

    def _consider(self, name: str, dependants: tuple[str, ...]) -> OverlayRecord:
        if name in dependants:
            raise BadInput(f"Overlays require each other: {' -> '.join((*dependants, name))}")
        if name not in self.records:
            try:
                self.records[name] = self._fit(name, dependants)
            except Needless as reason:
                self.records[name] = OverlayRecord(name, "needless", str(reason))
            except Skipped as reason:
                self.records[name] = OverlayRecord(name, "skipped", str(reason))
        return self.records[name]

    def _fit(self, name: str, dependants: tuple[str, ...]) -> OverlayRecord:
        overlay = self.selection.catalog[name]
        mends = tuple(trap for trap in overlay.mends if TRAPS[trap].is_present(self.installation))
        if overlay.mends and not mends:
            raise Needless("the tree doesn't have this fault")
        rival = overlay.yields_to(self.installation) if overlay.yields_to else ""
        if rival and name not in self.selection.requested:
            raise Needless(f"{rival}; for ours, ask with --with {name}")
        edits = self._edits(name)
        guarded = [file for file in overlay.guarded if edits.get(file)]
        if guarded and self.kernel_equipped and name not in self.selection.requested:
            reason = (
                f"it edits {', '.join(guarded)}, which this image's kernels may rely on; "
                f"ask for it with --with {name}"
            )
            return OverlayRecord(name, "withheld", reason)
        bases = list(map(self.selection.catalog.identify, overlay.builds_on))
        if name not in self.selection.requested and (out := self.selection.excluded & {*bases}):
            raise Skipped(f"it builds on {min(out)}, which is left out")
        for required in (*map(self.selection.catalog.identify, overlay.requires), *bases):
            if required in self.selection.excluded:
                raise BadInput(f"{name} requires {required}", f"Add --without {name}.")
            if self.selection.catalog[required].package != overlay.package:
                raise BadInput(f"{name} requires {required}, which patches another package")
            state = self._consider(required, (*dependants, name)).state
            if state in ("skipped", "withheld"):
                raise Skipped(f"it requires {required}, which is {state}")
        self.edits[name] = edits
        # Only the literal () is left out of a receipt, and Python 3.10 has other empty tuples.
        return OverlayRecord(name, "applied", mends=mends or ())

    def _edits(self, name: str) -> Edits:
        edits = self.selection.catalog[name].edits
        try:
            return edits(self.installation) if callable(edits) else edits
        except (Needless, Skipped, PatcherError, OSError):
            raise
        except Exception as error:
            raise BadInput(f"Overlay {name} raised {type(error).__name__}: {error}") from None
