from patcher.api import AddImport, Overlay, Replace

KERNELS = "_custom_ops.py"

# The library has these under other names, but nobody has confirmed what arguments they take.
OVERLAY = Overlay(
    summary="Copy and swap cache blocks in plain torch",
    mends=["block-copy"],
    guarded=[KERNELS],
    edits={
        KERNELS: [
            AddImport("from vllm._overlays.block_copy import copy_in_torch"),
            AddImport("from vllm._overlays.block_copy import swap_in_torch"),
            Replace("ixf_F.copy_blocks", "copy_in_torch"),
            Replace("ixf_F.swap_blocks", "swap_in_torch"),
        ]
    },
)
