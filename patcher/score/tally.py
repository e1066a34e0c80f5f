"""Add up rounds. Of each sequence, only its two totals are kept."""

from array import array
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from patcher.score.rounds import MAX_DEPTH, Simulated
from patcher.speculation.intervals import Interval, bootstrap

_CONTEXT_EDGES = (0, 2000, 8000, 16000)
_CONTEXTS = (*(f"{a}-{b - 1}" for a, b in pairwise(_CONTEXT_EDGES)), f"{_CONTEXT_EDGES[-1]}+")


@dataclass
class Total:
    rounds: int = 0
    accepted: int = 0

    def add(self, rounds: int, accepted: int) -> None:
        self.rounds += rounds
        self.accepted += accepted

    @property
    def mean(self) -> float | None:
        return _share(self.accepted, self.rounds)

    def as_json(self) -> dict[str, Any]:
        return {"rounds": self.rounds, "accepted_per_round": self.mean}


class Tally:
    def __init__(self) -> None:
        self.total = Total()
        self.sequences = 0
        self._by_family: dict[str, Total] = defaultdict(Total)
        self._by_context = [Total() for _ in _CONTEXTS]
        self._by_match = np.zeros(MAX_DEPTH + 1, np.int64)
        self._everywhere: Total | None = Total()
        self._pairs = array("q")  # Accepted tokens and rounds, of each sequence that has rounds.

    def add(self, sequence: Simulated) -> None:
        matches = sequence.matches
        rounds, accepted = len(matches), int(matches.sum())
        self.sequences += 1
        self.total.add(rounds, accepted)
        self._by_family[sequence.record.family].add(rounds, accepted)
        if sequence.everywhere is None:
            self._everywhere = None
        elif self._everywhere:
            self._everywhere.add(len(sequence.everywhere), int(sequence.everywhere.sum()))
        if not rounds:
            return
        self._pairs.extend((accepted, rounds))
        self._by_match += np.bincount(matches, minlength=MAX_DEPTH + 1)
        cuts = [*sequence.starts.searchsorted(_CONTEXT_EDGES).tolist(), rounds]
        for context, (start, end) in zip(self._by_context, pairwise(cuts), strict=True):
            if end > start:
                context.add(end - start, int(matches[start:end].sum()))

    @property
    def accepted_per_round(self) -> Fraction:
        return Fraction(self.total.accepted, self.total.rounds)

    @property
    def first_position(self) -> Fraction:
        return Fraction(self._reaching(1), self.total.rounds)

    def per_position(self, depth: int) -> list[float | None]:
        return [_share(self._reaching(n + 1), self.total.rounds) for n in range(depth)]

    def figures(self, depth: int, seed: int) -> dict[str, Any]:
        reaching = self._reaching
        return {
            "sequences": self.sequences,
            **self.total.as_json(),
            "ci95": self._interval(seed),
            "per_position": self.per_position(depth),
            "conditional": [_share(reaching(n + 1), reaching(n)) for n in range(depth)],
            "accepted_all_positions": self._everywhere and self._everywhere.mean,
            "by_family": {
                name: self._by_family[name].as_json() for name in sorted(self._by_family)
            },
            "by_context": {
                name: total.as_json()
                for name, total in zip(_CONTEXTS, self._by_context, strict=True)
            },
        }

    def _reaching(self, match: int) -> int:
        return int(self._by_match[match:].sum())

    def _interval(self, seed: int) -> Interval | None:
        table = np.array(self._pairs).reshape(-1, 2)
        # Rows are sorted, so that the order of a trace's lines doesn't move the interval.
        return bootstrap(table[np.lexsort(table.T)], np.divide, seed) if len(table) else None


def _share(part: int, whole: int) -> float | None:
    return part / whole if whole else None
