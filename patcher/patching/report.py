"""What verification found."""

from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeVar


class Finding(NamedTuple):
    file: str
    problem: str


_Fault = TypeVar("_Fault")
_Gap = TypeVar("_Gap")


@dataclass
class Tally(Generic[_Fault, _Gap]):
    name: str
    what: str  # What is counted, as in "12 edits in place".
    passed: int = 0
    faults: list[_Fault] = field(default_factory=list)
    unchecked: list[_Gap] = field(default_factory=list)

    @property
    def status(self) -> Literal["failed", "passed", "not checked", "nothing to check"]:
        if self.faults:
            return "failed"
        if self.passed:
            return "passed"
        return "not checked" if self.unchecked else "nothing to check"


class Check(Tally[Finding, Finding]):
    def judge(self, holds: bool, file: str, problem: str) -> None:
        if holds:
            self.passed += 1
        else:
            self.faults.append(Finding(file, problem))
