"""What we need to know of vLLM's block allocator. The rest of the model never looks inside it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from vllm.utils import Device


class Blocks:
    def __init__(self, manager: Any) -> None:
        self._manager = manager
        self._allocator = manager.block_allocator._allocators[Device.GPU]
        self.size: int = manager.block_size
        self.is_caching: bool = manager.enable_caching

    def of(self, sequence: Any) -> list[int]:
        return self._manager.get_block_table(sequence)  # type: ignore[no-any-return]

    def key(self, sequence: Any, position: int) -> int:
        """The hash of all tokens before a block's boundary."""
        block = self._manager.block_tables[sequence.seq_id].blocks[position // self.size - 1]
        return block.content_hash  # type: ignore[no-any-return]

    def filled(self, sequence: Any, known: int) -> int:
        """How far the KV cache holds the sequence, given that it does up to `known`."""
        blocks, count = self.of(sequence), known // self.size
        while self.is_caching and count < len(blocks) and self._is_filled(blocks[count]):
            count += 1
        return count * self.size

    def mark(self, blocks: Iterable[int], *, filled: bool) -> None:
        for block in blocks if self.is_caching else ():
            self._allocator._block_tracker[block].computed = filled
            if filled:
                self._allocator._touched_blocks.discard(block)
            else:
                self._allocator._touched_blocks.add(block)

    def note_swapped_out(self, sequence: Any) -> None:
        """Otherwise, ending the sequence would look for its blocks on the card."""
        self._manager._last_access_blocks_tracker.update_last_access(sequence.seq_id, None)

    def note_swapped_in(self, sequence: Any) -> None:
        tokens = self._manager.block_tables[sequence.seq_id].num_full_slots
        self.mark(self.of(sequence)[: tokens // self.size], filled=True)

    def is_free(self, block: int) -> bool:
        return not self._allocator._refcounter.get(block)

    def _is_filled(self, block: int) -> bool:
        return bool(self._allocator.block_is_computed(block))
