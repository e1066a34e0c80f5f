"""Step one token, or all of them at once, from a state of any grammar."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .expressions import DEAD, Expr
from .table import TransitionTable

MAX_MASK_BYTES = 64 * 1024 * 1024
MAX_MASKS = 4096


class _Level(NamedTuple):
    """The nodes of the tokens' trie at one depth."""

    parents: NDArray[np.intp]  # Within the level above.
    symbols: NDArray[np.uint8]
    tokens: NDArray[np.intp]  # The tokens that end at this depth,
    ends: NDArray[np.intp]  # and the node at which each does.


class Vocabulary:
    """A tokenizer's tokens as a trie, with the caches that all requests share. Make it once.

    A token that is None or empty is never allowed.
    """

    def __init__(self, token_bytes: Sequence[bytes | None]) -> None:
        self._tokens = [token or b"" for token in token_bytes]
        self._levels = _trie(self._tokens)
        self._lock = threading.Lock()
        self._table = TransitionTable()
        self._masks: OrderedDict[Expr, NDArray[np.bool_]] = OrderedDict()
        self._max_masks = min(MAX_MASKS, MAX_MASK_BYTES // max(len(self), 1))

    def __len__(self) -> int:
        return len(self._tokens)

    def bytes_of(self, token_id: int) -> bytes:
        return self._tokens[token_id] if 0 <= token_id < len(self) else b""

    def after(self, state: Expr, token_id: int) -> Expr:
        if not self.bytes_of(token_id):
            return DEAD
        with self._lock:
            derivatives = self._current_table().derivatives
            for byte in self._tokens[token_id]:
                state = derivatives.after(state, byte)
        return state

    def mask(self, state: Expr) -> NDArray[np.bool_]:
        """Which token ids may come next. Whether the output may end is `state.can_end`."""
        with self._lock:
            if state not in self._masks:
                self._masks[state] = self._walk(state)
                if len(self._masks) > self._max_masks:
                    self._masks.popitem(last=False)
            self._masks.move_to_end(state)
            return self._masks[state]

    def _current_table(self) -> TransitionTable:
        # States are expressions and not numbers, so they outlive the table.
        if self._table.is_full:
            self._table = TransitionTable()
        return self._table

    def _walk(self, state: Expr) -> NDArray[np.bool_]:
        table = self._current_table()
        mask = np.zeros(len(self), np.bool_)
        numbers = np.array([table.number(state)], np.int32)
        for level in self._levels:
            numbers = table.step(numbers.take(level.parents), level.symbols)
            if not numbers.any():
                break
            mask[level.tokens] = numbers.take(level.ends) != 0
        mask.flags.writeable = False
        return mask


def _trie(tokens: list[bytes]) -> list[_Level]:
    joined = np.frombuffer(b"".join(tokens), np.uint8)
    lengths = np.array([len(token) for token in tokens], np.intp)
    starts = np.cumsum(lengths) - lengths
    active = np.flatnonzero(lengths)
    nodes = np.zeros(len(active), np.intp)
    levels: list[_Level] = []
    while len(active):
        edges = nodes * 256 + joined[starts[active] + len(levels)]
        edges, nodes = np.unique(edges, return_inverse=True)
        done = lengths[active] == len(levels) + 1
        levels.append(_Level(edges >> 8, (edges & 255).astype(np.uint8), active[done], nodes[done]))
        active, nodes = active[~done], nodes[~done]
    return levels
