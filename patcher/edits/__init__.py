"""A small vocabulary of edits to Python source. It knows nothing of vLLM."""

from patcher.edits.base import Edit, Mismatch, State
from patcher.edits.rewrite import Edited, Outcome, edit_source
from patcher.edits.vocabulary import AddDecorator, AddEntry, AddImport, Append, Insert, Replace

__all__ = [
    "AddDecorator",
    "AddEntry",
    "AddImport",
    "Append",
    "Edit",
    "Edited",
    "Insert",
    "Mismatch",
    "Outcome",
    "Replace",
    "State",
    "edit_source",
]
