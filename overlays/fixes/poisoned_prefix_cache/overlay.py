from patcher.api import AddImport, Insert, Overlay, Replace, layout

ALLOCATOR = "PrefixCachingBlockAllocator"

OVERLAY = Overlay(
    summary="Count a block as cached only once it has been computed",
    edits=lambda vllm: {
        layout.renamed(vllm, layout.BLOCK_MANAGER): [
            AddImport("from vllm._overlays.poisoned_prefix_cache import mark_scheduled"),
            Replace(
                "self.block_allocator.mark_blocks_as_computed([])",
                "mark_scheduled(self, seq_group, token_chunk_size)",
            ),
        ],
        "core/block/prefix_caching_block.py": [
            AddImport("from vllm._overlays.poisoned_prefix_cache import fill_before_sharing"),
            Insert(
                "fill_before_sharing(self, block)",
                before="self._decr_refcount_hashless_block(block)",
                within=f"{ALLOCATOR}.promote_to_immutable_block",
            ),
            Insert(
                "if block_id in self._touched_blocks:\n    return False",
                before="self._block_tracker[block_id].active",
                within=f"{ALLOCATOR}.block_is_computed",
            ),
            # The runner skips as many blocks as it is given, so a hit must end at the first gap.
            Insert(
                "if not self.block_is_computed(block_id):\n    break",
                after="block_id = block_ids[i]",
                within=f"{ALLOCATOR}.get_computed_block_ids",
            ),
        ],
    },
)
