"""Saved recurrent states, by the hash of the tokens before them. The longest unused goes first."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterable


class Store:
    def __init__(self, slots: Iterable[int]) -> None:
        self._free = list(slots)
        self._slots: OrderedDict[Hashable, int] = OrderedDict()
        self._reading: set[Hashable] = set()
        self._writing: set[Hashable] = set()

    def begin_step(self) -> None:
        self._reading.clear()
        self._writing.clear()

    def has(self, key: Hashable) -> bool:
        return key in self._slots and key not in self._writing

    def read(self, key: Hashable) -> int:
        self._slots.move_to_end(key)
        self._reading.add(key)
        return self._slots[key]

    def reserve(self, key: Hashable) -> int | None:
        """The slot to save a state to in this step. None if it's there, or there is no room."""
        if key in self._slots:
            self._slots.move_to_end(key)
            return None
        if not self._free:
            busy = self._reading | self._writing
            self.discard(next((old for old in self._slots if old not in busy), None))
        if not self._free:
            return None
        self._writing.add(key)
        self._slots[key] = self._free.pop()
        return self._slots[key]

    def rank(self, key: Hashable | None, *, wanted: bool) -> None:
        """Make a state the last to go, or the first."""
        if key is not None and key in self._slots:
            self._slots.move_to_end(key, last=wanted)

    def discard(self, key: Hashable | None) -> None:
        if key is not None and key in self._slots:
            self._free.append(self._slots.pop(key))
