"""Play a sequence's drafts as a server would have, and find what is wrong with a trace."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from patcher.errors import BadInput
from patcher.score.trace import Flaw, Record, Trace

MAX_DEPTH = 256
_NONE, _UNKNOWN = -2, -1  # In place of a match: no drafts; the tokens end while they match.

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class Simulated:
    record: Record
    positions: Numbers  # The positions that have drafts, where a round could start.
    drafts: Numbers  # A row for each of the positions.
    starts: Numbers  # The position at which each round starts.
    matches: Numbers  # The number of drafts that each round accepts.
    everywhere: Numbers | None  # The known matches at all positions, if all have drafts.


class _Unusable(Exception):
    """A flaw that keeps a sequence from being scored: its kind, and the problem."""


class Simulator:
    """Simulates the rounds of each sound sequence of a trace, and reports every flaw."""

    def __init__(self, trace: Trace, report: Callable[[Flaw], None]) -> None:
        self.trace, self._report = trace, report
        self.depth = 0  # Tokens in a draft, once one has been seen.
        self.sequences = self.positions = 0
        self._lines: dict[str, int] = {}

    def __iter__(self) -> Iterator[Simulated]:
        for line, record in self.trace:
            self.sequences += 1
            if isinstance(record, Flaw):
                self._report(record)
                continue
            self.positions += len(record.drafts)
            try:
                self._require_shape(line, record)
                yield self._simulate(line, record)
            except _Unusable as flaw:
                self._report(Flaw(line, *flaw.args))
        if not self.sequences:
            raise BadInput(f"{self.trace.path}: expected a trace, found no sequence")

    def _require_shape(self, line: int, record: Record) -> None:
        if (first := self._lines.setdefault(str(record.id), line)) != line:
            raise _Unusable("duplicate", f"the id {record.id!r} is also on line {first}")
        if not 1 <= record.gen_start <= len(record.tokens):
            problem = f"expected 1 to {len(record.tokens)}, found {record.gen_start}"
            raise _Unusable("length", f"`gen_start`: {problem}")
        if not record.drafts:
            return
        depth = self.depth or min(max(len(next(iter(record.drafts.values()))), 1), MAX_DEPTH)
        if set(map(len, record.drafts.values())) != {depth}:
            at, found = next((p, len(d)) for p, d in record.drafts.items() if len(d) != depth)
            raise _Unusable("length", f"position {at}: expected {depth} drafts, found {found}")
        self.depth = depth

    def _simulate(self, line: int, record: Record) -> Simulated:
        first, last = record.gen_start - 1, len(record.tokens) - 3
        count, depth = len(record.drafts), self.depth or 1
        positions = np.fromiter(record.drafts, np.int64, count)
        drafts = np.fromiter(chain.from_iterable(record.drafts.values()), np.int64, count * depth)
        drafts = drafts.reshape(count, depth)
        if count and (beyond := int(positions.max())) > last:
            problem = f"position {beyond} has drafts, but the last that can have any is {last}"
            self._report(Flaw(line, "stray", problem, is_fatal=False))
        inside = (positions >= first) & (positions <= last)
        if not inside.all():
            positions, drafts = positions[inside], drafts[inside]

        match_at = np.full(max(last - first + 1, 0), _NONE)
        match_at[positions - first] = _matches(
            record.tokens[first + 2 :], positions - first, drafts
        )
        starts, ends_unknown = _walk(match_at.tolist(), first)
        is_whole = len(positions) == len(match_at)
        if not is_whole and len(positions) > len(starts) + ends_unknown:
            missing = first + int(np.argmax(match_at == _NONE))
            problem = f"position {missing} has no drafts, though not only round starts have them"
            self._report(Flaw(line, "gap", problem, is_fatal=False))
        everywhere = match_at[match_at >= 0] if is_whole else None
        return Simulated(record, positions, drafts, starts + first, match_at[starts], everywhere)


def _matches(truth: list[int], offsets: Numbers, drafts: Numbers) -> Numbers:
    """How many drafts of each row are right, against `truth` from the row's offset on."""
    depth = drafts.shape[1]
    padded = np.fromiter(chain(truth, [-1] * depth), np.int64, len(truth) + depth)
    is_right = np.zeros((len(offsets), depth + 1), bool)  # The last column ends a whole match.
    is_right[:, :depth] = drafts == padded.take(offsets[:, None] + np.arange(depth))
    matches: Numbers = is_right.argmin(axis=1)
    matches[(matches < depth) & (offsets + matches == len(truth))] = _UNKNOWN
    return matches


def _walk(match_at: list[int], first: int) -> tuple[Numbers, bool]:
    """The offsets at which rounds start, and whether an unknown round follows them."""
    starts, offset, end = [], 0, len(match_at)
    while offset < end and (match := match_at[offset]) >= 0:
        starts.append(offset)
        offset += match + 1
    if offset < end and match_at[offset] == _NONE:
        raise _Unusable("gap", f"a round starts at position {first + offset}, with no drafts")
    return np.array(starts, np.int64), offset < end
