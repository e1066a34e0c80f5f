"""What we need to know of vLLM's block allocator. The rest of the model never looks inside it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

from vllm.utils import Device

if TYPE_CHECKING:
    from vllm.core.block.prefix_caching_block import PrefixCachingBlockAllocator
    from vllm.core.block_manager_v2 import BlockSpaceManagerV2
    from vllm.sequence import Sequence


class Blocks:
    def __init__(self, manager: BlockSpaceManagerV2) -> None:
        self._manager = manager
        allocators = manager.block_allocator._allocators
        self._allocator: PrefixCachingBlockAllocator = allocators[Device.GPU]
        self.size: int = manager.block_size
        self.is_caching: bool = manager.enable_caching

    def of(self, sequence: Sequence) -> list[int]:
        return self._manager.get_block_table(sequence)  # type: ignore[no-any-return]

    def key(self, sequence: Sequence, position: int) -> Hashable:
        """The hash of all tokens before a block's boundary: a number, or in some kits bytes."""
        block = self._manager.block_tables[sequence.seq_id].blocks[position // self.size - 1]
        return block.content_hash  # type: ignore[no-any-return]

    def filled(self, sequence: Sequence, known: int) -> int:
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

    def is_free(self, block: int) -> bool:
        return not self._allocator._refcounter.get(block)

    def _is_filled(self, block: int) -> bool:
        return bool(self._allocator.block_is_computed(block))
