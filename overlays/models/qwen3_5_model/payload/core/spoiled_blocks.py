"""Blocks that a failed step wrote. They may hold NaN, which even a weight of 0 would pass on."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from .block_view import BlockView


class SpoiledBlocks:
    def __init__(self, blocks: BlockView) -> None:
        self._blocks = blocks
        self._of_this_step: set[int] = set()
        self._held: set[int] = set()
        self._free: list[int] = []

    def add(self, written: Collection[int]) -> None:
        self._blocks.mark(written, computed=False)
        self._of_this_step.update(written)
        self._held.update(written)

    def is_any_new(self, table: Iterable[int]) -> bool:
        return not self._of_this_step.isdisjoint(table)

    def begin_step(self) -> None:
        """Call this before any block is handed out.

        A block that a request still holds must stay as it is: it may be sound, and in use.
        """
        self._of_this_step.clear()
        freed = list(filter(self._blocks.is_free, self._held))
        self._blocks.mark(freed, computed=False)
        self._held.difference_update(freed)
        self._free += freed

    def take_free(self) -> list[int]:
        """Those that the next step must zero."""
        free, self._free = self._free, []
        return free
