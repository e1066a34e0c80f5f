"""Two drafters on the same sequences."""

from array import array
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import numpy as np

from patcher.errors import BadInput
from patcher.score.rounds import MAX_DEPTH, Simulated, Simulator
from patcher.score.tally import Tally
from patcher.speculation.intervals import Sums, bootstrap


def paired(ours: Simulator, theirs: Simulator) -> Iterator[tuple[Simulated, Simulated]]:
    """Pair two traces' sequences by id. Each is held only until its partner comes."""
    waiting: tuple[dict[str, Simulated], dict[str, Simulated]] = ({}, {})
    both = f"{ours.trace.path} and {theirs.trace.path}"
    hint = "Replay the same sequences through both drafters."
    for arrivals in zip_longest(ours, theirs):
        for side, sequence in enumerate(arrivals):
            if sequence is None:
                continue
            name = str(sequence.record.id)
            waiting[side][name] = sequence
            if name in waiting[1 - side]:
                one, other = waiting[0].pop(name), waiting[1].pop(name)
                if _text(one) != _text(other):
                    raise BadInput(f"{both} differ in the tokens or gen_start of {name!r}", hint)
                yield one, other
    if alone := [*waiting[0], *waiting[1]]:
        raise BadInput(f"{both}: {len(alone)} ids are in only one, such as {alone[0]!r}", hint)


def _text(sequence: Simulated) -> tuple[int, list[int]]:
    return sequence.record.gen_start, sequence.record.tokens


class Comparison:
    """Compares blocks: all the drafts at one position, cut to the smaller of the two depths."""

    def __init__(self) -> None:
        self._theirs = Tally()
        self._blocks = self._equal_blocks = 0
        self._equal_at = np.zeros(MAX_DEPTH, np.int64)
        self._totals = array("q")  # Accepted tokens and rounds, ours then theirs, by sequence.

    def add(self, ours: Simulated, theirs: Simulated) -> None:
        self._theirs.add(theirs)
        _, left, right = np.intersect1d(ours.positions, theirs.positions, True, True)
        depth = min(ours.drafts.shape[1], theirs.drafts.shape[1])
        equal = ours.drafts[left, :depth] == theirs.drafts[right, :depth]
        self._blocks += len(equal)
        self._equal_blocks += int(equal.all(axis=1).sum())
        self._equal_at[:depth] += equal.sum(axis=0)
        for sequence in (ours, theirs):
            self._totals.extend((int(sequence.matches.sum()), len(sequence.matches)))

    def figures(self, ours: Tally, depths: tuple[int, int], seed: int) -> dict[str, Any]:
        theirs, blocks = self._theirs, self._blocks
        figures = {
            **theirs.total.as_json(),
            "per_position": theirs.per_position(depths[1]),
            "blocks": blocks,
            "equal_blocks": self._equal_blocks / blocks if blocks else None,
            "equal_per_position": (self._equal_at[: min(depths)] / blocks).tolist()
            if blocks
            else [],
        }
        if not (ours.total.rounds and theirs.total.rounds):
            return figures | {"difference": None, "difference_ci95": None}
        return figures | {
            "difference": float(ours.accepted_per_round - theirs.accepted_per_round),
            "difference_ci95": bootstrap(np.array(self._totals).reshape(-1, 4), _difference, seed),
        }


def _difference(accepted: Sums, rounds: Sums, their_accepted: Sums, their_rounds: Sums) -> Sums:
    return accepted / rounds - their_accepted / their_rounds
