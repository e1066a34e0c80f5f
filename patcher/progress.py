"""How long work tells of its steps. The command that started it decides where they are printed."""

from collections.abc import Callable
from typing import NamedTuple

Progress = Callable[[str], None]


class Phase(NamedTuple):
    """The start of a named step. Work of several phases reports these beside its lines of text."""

    name: str
    text: str
