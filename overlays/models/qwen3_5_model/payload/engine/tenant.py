"""One request's recurrent state, from its admission until it ends or is sent back to wait."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from ..network.step import BLANK, Chunk, Decode
from .blocks import Blocks
from .store import Store

if TYPE_CHECKING:
    from vllm.sequence import Sequence

_WORTH_SAVING = 64  # Tokens that a shared prefix must have beyond the nearest saved state.


class Tenant:
    def __init__(self, seats: list[int], blocks: Blocks, store: Store) -> None:
        self.seats = seats
        self._blocks, self._store = blocks, store
        self.start = 0  # Of the next chunk.
        self._source = BLANK
        self._landmarks: set[int] = set()
        self._decoding: dict[int, tuple[int, int]] = {}  # By sequence: seat and last position.
        self._progress: dict[int, Hashable] = {}  # By sequence: its latest saved state's key.
        # What the current step writes, and must take back if it fails.
        self.saved: list[Hashable] = []
        self.touched: list[int] = []

    def resume(self, sequence: Sequence, landmarks: set[int]) -> None:
        """Go on from the last position for which there are both keys and values, and a state."""
        blocks, size = self._blocks, self._blocks.size
        # The last token is always computed, for its logits.
        shared = min(blocks.filled(sequence, 0), (sequence.get_len() - 1) // size * size)
        found = (
            end for end in range(shared, 0, -size) if self._store.has(blocks.key(sequence, end))
        )
        self.start = next(found, 0)
        if self.start:
            self._source = self._store.read(blocks.key(sequence, self.start))
        if shared - self.start >= _WORTH_SAVING:  # Two prompts part here, and so may a third.
            landmarks = {*landmarks, shared}
        self._landmarks = {position // size * size for position in landmarks} - {0}
        for position in sorted(self._landmarks):
            self._store.rank(blocks.key(sequence, position), wanted=True)

    def begin_step(self) -> None:
        self.saved, self.touched = [], []

    def chunk(self, sequence: Sequence, end: int) -> Chunk:
        start, size, seat = self.start, self._blocks.size, self.seats[0]
        stops = {position for position in self._landmarks if start < position <= end}
        saves = [(stop, self._save(sequence, stop)) for stop in sorted(stops)]
        if end < sequence.get_len() and end not in stops:  # A retry can go on from here.
            saves.append((end, self._save_progress(sequence, end)))

        table = self._blocks.of(sequence)[: -(-end // size)]
        written = self._blocks.filled(sequence, start)
        self.touched += table[written // size :]
        self._blocks.mark(table[written // size : end // size], filled=True)
        chunk = Chunk(
            sequence.get_token_ids()[start:end],
            start,
            np.array(table),
            self._source,
            [*((stop, slot) for stop, slot in saves if slot is not None), (end, seat)],
            written,
        )
        self.start, self._source = end, seat
        return chunk

    def decode(self, sequence: Sequence, copies: list[tuple[int, int]]) -> Decode:
        """`copies` is given the state to save, if the last step crossed a block's boundary."""
        size, position = self._blocks.size, sequence.get_len() - 1
        if sequence.seq_id in self._decoding:
            seat, previous = self._decoding[sequence.seq_id]
            # The last step left a state after each draft. This one follows the last accepted.
            source = seat + position - previous - 1
        else:  # All of a request's choices go on from its prompt.
            seat, previous, source = self.seats[len(self._decoding)], position - 1, self.seats[0]
        self._decoding[sequence.seq_id] = seat, position

        boundary = position // size * size
        slot = self._save_progress(sequence, boundary) if boundary > previous else None
        if slot is not None:
            copies.append((source - (position - boundary), slot))
        table = self._blocks.of(sequence)
        self.touched += table[position // size :]
        self._blocks.mark(table[(previous + 1) // size : (position + 1) // size], filled=True)
        tokens = sequence.get_token_ids()[previous + 1 :]
        return Decode(tokens, position, np.array(table), source, seat)

    def _save(self, sequence: Sequence, position: int) -> int | None:
        if not self._blocks.is_caching or position % self._blocks.size:
            return None
        key = self._blocks.key(sequence, position)
        slot = self._store.reserve(key)
        if slot is not None:
            self.saved.append(key)
        return slot

    def _save_progress(self, sequence: Sequence, position: int) -> int | None:
        """Only a sequence's latest such state matters, so a long answer pushes out no others."""
        self._store.rank(self._progress.pop(sequence.seq_id, None), wanted=False)
        slot = self._save(sequence, position)
        if slot is not None:
            self._progress[sequence.seq_id] = self.saved[-1]
        return slot
