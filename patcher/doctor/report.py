"""What doctor found. Its fields are the keys of `--json`."""

from collections.abc import Callable
from typing import Literal

import msgspec

from patcher.errors import CheckFailed, Inconclusive
from patcher.progress import Phase

Status = Literal["passed", "warning", "failed", "busy", "not checked"]


class Finding(msgspec.Struct, frozen=True):
    subject: str
    status: Status
    detail: str
    hint: str = ""

    def __str__(self) -> str:
        return f"{self.subject}: {self.detail}"


class Card(msgspec.Struct):
    id: str  # As CUDA_VISIBLE_DEVICES names it.
    status: Literal["good", "bad", "busy"] = "good"
    problem: str = ""
    name: str | None = None
    memory: int | None = None  # In bytes, as is `free`.
    free: int | None = None


class Launch(msgspec.Struct, frozen=True):
    """The settings under which the cards were seen to work."""

    environment: dict[str, str]
    tensor_parallel_size: int

    def __str__(self) -> str:
        variables = " ".join(f"{name}={value}" for name, value in self.environment.items())
        return f"{variables} and --tensor-parallel-size {self.tensor_parallel_size}"


class Report(msgspec.Struct):
    stand_ins: bool = False
    torch: str | None = None
    cards: list[Card] = []
    findings: list[Finding] = []
    launch: Launch | None = None
    prices: dict[str, float] = {}
    prices_file: str | None = None

    def good_cards(self) -> list[str]:
        return [card.id for card in self.cards if card.status == "good"]

    def require_health(self) -> None:
        for status, error in (("failed", CheckFailed), ("busy", Inconclusive)):
            if found := [finding for finding in self.findings if finding.status == status]:
                hints = [*dict.fromkeys(finding.hint for finding in found if finding.hint)]
                hints += [f"Serve with {self.launch}."] if self.launch else []
                raise error("\n".join(map(str, found)), "\n".join(hints))


Notify = Callable[[str | Phase | Finding], None]
