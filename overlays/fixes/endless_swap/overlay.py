from patcher.api import Overlay, Replace, layout

TOTAL = "self.block_allocator.get_num_total_blocks(device)"

# Swapping in must leave the watermark free, so a group that can't must not be kept waiting.
OVERLAY = Overlay(
    summary="End a swapped-out request that can never come back",
    edits=lambda vllm: {
        layout.renamed(vllm, layout.BLOCK_MANAGER): [
            Replace(
                f"{TOTAL} < num_blocks_touched", f"{TOTAL} - watermark_blocks < num_blocks_touched"
            )
        ]
    },
)
