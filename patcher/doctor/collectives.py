"""Try the collectives on a group of cards, and find the card that spoils them."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args, get_type_hints

from patcher.doctor.rounds import START, VISIBLE, Job, Journal, Outcome, Probe, planned

IPC = "ENABLE_CUSTOM_IPC"
_LIKELIEST_CAUSE_FIRST = get_args(get_type_hints(Outcome)["status"])


@dataclass(frozen=True)
class Trial:
    ranks: list[Journal]

    @property
    def cause(self) -> Outcome | None:
        """When one rank fails, the others fail after it or wait for it."""
        failures = [one for rank in self.ranks for one in rank.values() if not one.passed]
        return min(failures, key=lambda one: _LIKELIEST_CAUSE_FIRST.index(one.status), default=None)

    @property
    def works(self) -> bool:
        """Whether every rank passed every check. A price may still be missing."""
        return all(
            step in rank and rank[step].passed
            for rank in self.ranks
            for step, is_price in {START: False, **planned(rank)}.items()
            if not is_price
        )


def try_group(probe: Probe, cards: Sequence[str], *, ipc: bool, timed: bool) -> Trial:
    variables = {VISIBLE: ",".join(cards), IPC: "1" if ipc else None}
    shared = {"ranks": len(cards), "ipc": ipc, "timed": timed}
    jobs = [Job("collectives", variables, {"rank": rank, **shared}) for rank in range(len(cards))]
    return Trial(probe.run(jobs, together=True))


def find_spoilers(probe: Probe, cards: Sequence[str], failed: Sequence[str]) -> dict[str, str]:
    """The cards that fail beside a card that works with another, and how each fails.

    `failed` is the group that is known not to work. If no two cards work, no card is to blame.
    """
    ring = list(itertools.pairwise([*cards, cards[0]]))
    for pair in ring[::2] + ring[1::2]:  # One bad card spoils two pairs that follow each other.
        if set(pair) != set(failed) and try_group(probe, pair, ipc=False, timed=False).works:
            suspects = (card for card in failed if card not in pair)
            trials = {c: try_group(probe, [pair[0], c], ipc=False, timed=False) for c in suspects}
            return {
                card: f"with card {pair[0]}, {trial.cause}"
                for card, trial in trials.items()
                if not trial.works
            }
    return {}
