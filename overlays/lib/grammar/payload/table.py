"""A transition table that numpy can index, filled as states are reached."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .derivatives import Derivatives
from .expressions import DEAD, Expr

MAX_STATES = 32_768  # A kilobyte each.
MAX_WORK = 300_000  # About this many expressions are held in memory.

_UNKNOWN = -1


class TransitionTable:
    """A state's number is the offset of its row, so one addition finds a cell. DEAD is 0."""

    def __init__(self) -> None:
        self.derivatives = Derivatives()
        self._states = [DEAD]
        self._offsets = {DEAD: 0}
        self._cells: NDArray[np.int32] = np.zeros(256, np.int32)

    @property
    def is_full(self) -> bool:
        return len(self._states) > MAX_STATES or self.derivatives.work > MAX_WORK

    def number(self, state: Expr) -> int:
        offset = self._offsets.get(state)
        if offset is None:
            offset = self._offsets[state] = 256 * len(self._states)
            self._states.append(state)
            if offset == len(self._cells):
                self._cells = np.concatenate([self._cells, np.full_like(self._cells, _UNKNOWN)])
        return offset

    def step(self, numbers: NDArray[np.int32], symbols: NDArray[np.uint8]) -> NDArray[np.int32]:
        cells = numbers + symbols
        following = self._cells.take(cells)
        if following.min() == _UNKNOWN:
            for row in np.flatnonzero(np.bincount(numbers[following == _UNKNOWN] >> 8)):
                self._fill(int(row))
            following = self._cells.take(cells)
        return following

    def _fill(self, row: int) -> None:
        cells = np.zeros(256, np.int32)
        for low, high, rest in self.derivatives.moves(self._states[row]):
            cells[low : high + 1] = self.number(rest)
        self._cells[256 * row : 256 * (row + 1)] = cells
