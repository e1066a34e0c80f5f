"""The books that the block manager forgets to keep when it swaps.

The manager's class depends on the launch and the release. The old manager keeps no such books.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable

from vllm.sequence import SequenceGroup, SequenceStatus
from vllm.utils import Device

if TYPE_CHECKING:
    from vllm.core.block.prefix_caching_block import PrefixCachingBlock, PrefixCachingBlockAllocator


def fit_in_swap_space(manager: Any, seq_group: SequenceGroup) -> bool:
    """The manager's own answer leaves out the blocks that are set aside for drafts."""
    tables = map(manager.get_block_table, seq_group.get_seqs(SequenceStatus.RUNNING))
    held = sum(len(table or ()) for table in tables)
    return bool(manager.can_swap_out(seq_group) and held <= manager.get_num_free_cpu_blocks())


def note_swapped_out(manager: Any, seq_group: SequenceGroup) -> None:
    """Otherwise, ending a sequence would look for its blocks on the card."""
    if _tracks_blocks(manager):
        for sequence in seq_group.get_seqs(SequenceStatus.SWAPPED):
            manager._last_access_blocks_tracker.update_last_access(sequence.seq_id, None)


def note_swapped_in(manager: Any, seq_group: SequenceGroup) -> None:
    """The sequence's full blocks are filled, so they can serve other requests."""
    if not _tracks_blocks(manager):
        return
    allocator: PrefixCachingBlockAllocator = manager.block_allocator._allocators[Device.GPU]
    for sequence in seq_group.get_seqs(SequenceStatus.RUNNING):
        table = manager.block_tables[sequence.seq_id]
        for block in table.physical_block_ids[: table.num_full_slots // manager.block_size]:
            allocator._block_tracker[block].computed = True
            allocator._touched_blocks.discard(block)


def keep_first_hashes(manager: Any) -> None:
    """Swapping hashes a block anew from its tokens, but a kit may have salted the first one."""
    for allocator in (
        manager.block_allocator._allocators.values() if _tracks_blocks(manager) else ()
    ):
        allocator.swap_in = functools.partial(_swap_in, allocator, allocator.swap_in)


def _swap_in(
    allocator: PrefixCachingBlockAllocator,
    swap_in: Callable[..., None],
    blocks: list[PrefixCachingBlock],
    *args: Any,
    **options: Any,
) -> None:
    if blocks and (key := blocks[0].content_hash) is not None:
        first, *blocks = blocks
        if key in allocator._cached_blocks:
            first.block_id = allocator._cached_blocks[key]
            allocator._incr_refcount_cached_block(first)
        else:
            first.block_id = allocator._cached_blocks[key] = allocator._allocate_block_id()
    swap_in(blocks, *args, **options)


def _tracks_blocks(manager: Any) -> bool:
    return hasattr(manager, "_last_access_blocks_tracker") and manager.enable_caching
