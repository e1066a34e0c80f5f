"""What verification found."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    file: str
    problem: str


@dataclass
class Check:
    name: str
    what: str  # What is counted, as in "12 edits in place".
    passed: int = 0
    faults: list[Finding] = field(default_factory=list)
    unchecked: list[Finding] = field(default_factory=list)

    def judge(self, holds: bool, file: str, problem: str) -> None:
        if holds:
            self.passed += 1
        else:
            self.faults.append(Finding(file, problem))

    @property
    def status(self) -> Literal["failed", "passed", "not checked", "nothing to check"]:
        if self.faults:
            return "failed"
        if self.passed:
            return "passed"
        return "not checked" if self.unchecked else "nothing to check"
