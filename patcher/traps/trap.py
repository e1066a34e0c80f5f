"""What a trap.py declares."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields

from patcher.syntax.patterns import Pattern
from patcher.traps.causes import Cause, any_launch
from patcher.tree.installation import Installation

Detector = Callable[[Installation, str], object]  # Given a tree and a file: is the fault there?


@dataclass(frozen=True, kw_only=True)
class Trap:
    """A known fault of a tree. Its name is its folder's, and an overlay.py beside it mends it."""

    file: str  # Where the fault is, by its path within vllm/.
    effect: str  # What the fault does to a user.
    detect: Detector
    cause: Cause = any_launch  # What in a launch leads to the fault.
    certain: bool = False  # Ordinary requests then fail, so the launch checks fail and don't warn.
    workaround: str = ""  # How a launch can avoid the fault without the mend.
    in_any_release: bool = False  # Or else only in an engine of 0.6.3, where it was reproduced.
    avoided_by_our_model: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type in (str, bool) and type(getattr(self, field.name)) is not field.type:
                raise TypeError(f"{field.name} must be a {field.type.__name__}")
        if self.file.startswith(("/", "vllm/")):
            raise ValueError("file must be a path within vllm/, such as core/scheduler.py")
        try:
            inspect.signature(self.detect).bind("vllm", "file")
            inspect.signature(self.cause).bind("launch")
        except TypeError:
            raise TypeError("detect must take (vllm, file), and cause (launch)") from None


def has_code(*anchors: str, within: str = "", unless: str = "") -> Detector:
    """For `detect`: the file has code that matches each anchor, and none that matches `unless`."""
    for anchor in filter(None, (*anchors, unless)):
        try:
            _ = Pattern(anchor).node
        except SyntaxError as error:
            raise ValueError(f"the anchor {anchor!r} is not Python: {error.msg}") from None
    return lambda vllm, file: (
        all(vllm.holds(file, anchor, within) for anchor in anchors)
        and not (unless and vllm.holds(file, unless, within))
    )
