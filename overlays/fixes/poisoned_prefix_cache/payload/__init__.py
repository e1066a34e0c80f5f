"""Keep track of the blocks that have a hash but no content yet.

The allocator hashes all of a prompt's blocks at once, and notes them in `_touched_blocks`. Here
each stays in that set until the chunk that holds it is scheduled, which may be never.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vllm.sequence import SequenceStatus
from vllm.utils import Device

if TYPE_CHECKING:
    from vllm.core.block.prefix_caching_block import PrefixCachingBlockAllocator


def mark_scheduled(manager: Any, group: Any, chunk: int) -> None:
    if not manager.enable_caching:
        return
    allocator: PrefixCachingBlockAllocator = manager.block_allocator._allocators[Device.GPU]
    for sequence in group.get_seqs(status=SequenceStatus.RUNNING):
        start = sequence.data.get_num_computed_tokens()
        end = min(start + chunk, sequence.get_len())
        blocks = manager.block_tables[sequence.seq_id].physical_block_ids
        for block in blocks[start // manager.block_size : end // manager.block_size]:
            allocator._block_tracker[block].computed = True
            allocator._touched_blocks.discard(block)


def fill_before_sharing(allocator: Any, block: Any) -> None:
    """A block that decoding has filled is about to be swapped for the cached one of its hash."""
    cached = allocator._cached_blocks[block.content_hash]
    if cached in allocator._touched_blocks:
        allocator._cow_tracker.record_cow(block.block_id, cached)
