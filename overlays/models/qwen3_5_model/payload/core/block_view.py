"""All that we need of the insides of vLLM's block manager. Only evictor.py also looks into it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from vllm.utils import Device

from .evictor import BatchedEviction

if TYPE_CHECKING:
    from vllm.core.block.prefix_caching_block import PrefixCachingBlockAllocator
    from vllm.core.block_manager_v2 import BlockSpaceManagerV2
    from vllm.sequence import Sequence


class BlockView:
    def __init__(self, manager: BlockSpaceManagerV2) -> None:
        self._manager = manager
        allocators = manager.block_allocator._allocators
        self._allocator: PrefixCachingBlockAllocator = allocators[Device.GPU]
        self.block_size: int = manager.block_size
        self.is_caching: bool = manager.enable_caching
        if self.is_caching:
            self._allocator.evictor.evict = BatchedEviction(self._allocator.evictor)

    def block_table(self, seq: Sequence) -> list[int]:
        return self._manager.get_block_table(seq)  # type: ignore[no-any-return]

    def prefix_hash(self, seq: Sequence, position: int) -> Hashable:
        """The hash of all tokens before a block's boundary: a number, or in some kits bytes."""
        block = self._manager.block_tables[seq.seq_id].blocks[position // self.block_size - 1]
        return block.content_hash  # type: ignore[no-any-return]

    def num_cached_tokens(self, seq: Sequence, known: int) -> int:
        """How far the KV cache holds the sequence, given that it does up to `known`."""
        table, count = self.block_table(seq), known // self.block_size
        limit = len(table) if self.is_caching else 0
        while count < limit and self._allocator.block_is_computed(table[count]):
            count += 1
        return count * self.block_size

    def mark(self, blocks: Iterable[int], *, computed: bool) -> None:
        for block in blocks if self.is_caching else ():
            self._allocator._block_tracker[block].computed = computed
            if computed:
                self._allocator._touched_blocks.discard(block)
            else:
                self._allocator._touched_blocks.add(block)

    def is_free(self, block: int) -> bool:
        return not self._allocator._refcounter.get(block)
