"""How a check ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from patcher.client.redaction import Redactor
from patcher.errors import CheckFailed, Inconclusive

Status = Literal["passed", "scripted", "skipped", "failed", "not run"]
DOUBTED = "inconclusive: "
REFUSED = "the server refuses "  # The start of a skip's reason, if the server refused.


class Unreliable(Exception):
    """What was seen can't be trusted, through no fault of the server."""


@dataclass(frozen=True)
class Result:
    name: str
    status: Status
    seconds: float = 0.0
    about: str = ""
    reason: str = ""  # Why it was skipped or not run, or what a pass leaves unseen.
    expected: str = ""
    came: str = ""
    repeat: str = ""

    @property
    def has_passed(self) -> bool:
        return self.status in ("passed", "scripted")

    @property
    def was_refused(self) -> bool:
        return self.status == "skipped" and self.reason.startswith(REFUSED)

    @property
    def details(self) -> list[tuple[str, str]]:
        texts = {"expected": self.expected, "came": self.came, "repeat": self.repeat}
        return [(label, text) for label, text in texts.items() if text]

    def redacted(self, redact: Redactor) -> "Result":
        return replace(
            self,
            about=redact(self.about),
            reason=redact.excerpt(self.reason),
            expected=redact.excerpt(self.expected),
            came=redact.excerpt(self.came),
            repeat=redact(self.repeat),
        )


def count(results: Sequence[Result]) -> dict[Status, int]:
    return {status: sum(r.status == status for r in results) for status in get_args(Status)}


def require_success(results: Sequence[Result]) -> None:
    counts = count(results)
    if failed := [result.name for result in results if result.status == "failed"]:
        raise CheckFailed(f"The smoke test failed: {', '.join(failed)}")
    for result in results:
        if result.status == "not run" and result.reason.startswith(DOUBTED):
            raise Inconclusive(f"{result.name} is {result.reason}", "Try again on an idle server.")
    if counts["not run"]:
        raise Inconclusive(
            f"The deadline left {counts['not run']} of the checks unjudged", "Raise --deadline."
        )
    if not counts["passed"] and not counts["scripted"]:
        raise Inconclusive("Nothing was judged: every check was skipped")
