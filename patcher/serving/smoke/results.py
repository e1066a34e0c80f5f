"""How a check ends."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from patcher.errors import CheckFailed, Inconclusive

Status = Literal["passed", "scripted", "skipped", "failed", "not run"]
Owner = Literal["server", "model", "run"]
DOUBTED = "inconclusive: "


class Fault(Exception):
    """The server did something wrong. The texts are raw: a Redactor makes them fit to show."""

    def __init__(self, expected: str, came: str) -> None:
        super().__init__(expected)
        self.expected, self.came = expected, came
        self.repeat = ""  # The command that sends the request again.


class Silence(Fault):
    """No whole response came, so the server may be gone."""


class Doubt(Exception):
    """What was seen can't be trusted, through no fault of the server."""


class Skip(Exception):
    """The check can't apply, for want of something in the server, its model or this run."""

    def __init__(self, owner: Owner, reason: str) -> None:
        super().__init__(reason)
        self.owner, self.reason = owner, reason
        self.repeat = ""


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
    def details(self) -> list[tuple[str, str]]:
        texts = {"expected": self.expected, "came": self.came, "repeat": self.repeat}
        return [(label, text) for label, text in texts.items() if text]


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
