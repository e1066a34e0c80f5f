"""How long work tells of its steps. The command that started it decides where they are printed."""

from collections.abc import Callable

Progress = Callable[[str], None]
