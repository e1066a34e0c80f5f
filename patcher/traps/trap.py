"""What a trap.py declares."""

from collections.abc import Callable
from dataclasses import dataclass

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
        for field in ("file", "effect", "workaround"):
            if not isinstance(getattr(self, field), str):
                raise TypeError(f"{field} must be text")
        if not (callable(self.detect) and callable(self.cause)):
            raise TypeError("detect and cause must be functions")


def has_code(code: str, *, within: str = "", unless: str = "") -> Detector:
    """For `detect`: the file has code that matches this anchor, and none that matches `unless`."""
    return lambda vllm, file: (
        vllm.holds(file, code, within) and not (unless and vllm.holds(file, unless, within))
    )
