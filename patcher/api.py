"""All that an overlay.py needs."""

from patcher.edits import AddDecorator, AddEntry, AddImport, Append, Edit, Insert, Replace
from patcher.patching.diffs import Diff, combined
from patcher.patching.overlay import Edits, Needless, Overlay, Skipped, Unfit
from patcher.tree import abilities, layout
from patcher.tree.installation import Installation

__all__ = [
    "AddDecorator",
    "AddEntry",
    "AddImport",
    "Append",
    "Diff",
    "Edit",
    "Edits",
    "Insert",
    "Installation",
    "Needless",
    "Overlay",
    "Replace",
    "Skipped",
    "Unfit",
    "abilities",
    "combined",
    "layout",
]
