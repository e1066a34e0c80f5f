"""How long work tells of its steps. The command that started it decides where they are printed."""

from collections.abc import Callable
from typing import Any, Protocol

Progress = Callable[[str], None]


class Reporter(Protocol):
    """For work of several phases, which also leaves facts for --json."""

    result: dict[str, Any]

    def phase(self, name: str, text: str) -> None: ...

    def line(self, text: str) -> None: ...
