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
    "decorate",
    "layout",
]


def decorate(decorator: str, *, to: str) -> list[Edit]:
    """The usual hook: import a decorator by its dotted name, and put it on a function or class."""
    module, _, name = decorator.rpartition(".")
    return [AddImport(f"from {module} import {name}"), AddDecorator(name, to=to)]
