"""A small vocabulary of edits to Python source. It knows nothing of vLLM."""

from patcher.edits.base import Edit, Mismatch, State
from patcher.edits.file import Change, change_file
from patcher.edits.hunks import FileDiff
from patcher.edits.rewrite import Edited, Outcome, edit_source
from patcher.edits.vocabulary import AddDecorator, AddEntry, AddImport, Append, Insert, Replace

__all__ = [
    "AddDecorator",
    "AddEntry",
    "AddImport",
    "Append",
    "Change",
    "Edit",
    "Edited",
    "FileDiff",
    "Insert",
    "Mismatch",
    "Outcome",
    "Replace",
    "State",
    "change_file",
    "edit_source",
]
