from patcher.api import Overlay, Replace

# Swapping in must leave the watermark free, so a group that can't must not be kept waiting.
OVERLAY = Overlay(
    summary="End a swapped-out request that can never come back",
    mends=["endless-swap"],
    edits={
        "core/block_manager_v2.py": [
            Replace(
                "self.block_allocator.get_num_total_blocks(device)",
                "(self.block_allocator.get_num_total_blocks(device) - watermark_blocks)",
                within="BlockSpaceManagerV2._can_swap",
            )
        ]
    },
)
