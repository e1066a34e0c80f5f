"""Evict cached blocks in the order that vLLM does, without its search for each one.

vLLM looks through all the blocks that the oldest request left, to find the one that is furthest
along. After a prompt of 235K tokens that is 15,000 blocks, for every block that a new prompt takes.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any


class BatchedEviction:
    """Called in place of an `LRUEvictor`'s `evict`."""

    def __init__(self, evictor: Any) -> None:
        self._evictor = evictor
        self._oldest: list[tuple[int, Any]] = []  # Ids and metadata. The next to go is the last.

    def __call__(self) -> tuple[int, Hashable]:
        while True:
            self._oldest = self._oldest or self._find_oldest()
            block, metadata = self._oldest.pop()
            # A prefix hit may have used the block since it was listed.
            if self._evictor.free_table.get(block) is metadata:
                self._evictor.remove(block)
                return block, metadata.content_hash

    def _find_oldest(self) -> list[tuple[int, Any]]:
        free = self._evictor.free_table
        time = next(iter(free.values())).last_accessed
        oldest = itertools.takewhile(lambda item: item[1].last_accessed <= time, free.items())
        return sorted(oldest, key=lambda item: item[1].num_hashed_tokens)
