from patcher.api import AddImport, Edit, Edits, Installation, Overlay, Replace

KERNELS = "_custom_ops.py"
# The library has these under other names, but nobody has confirmed what arguments they take.
IN_TORCH = {"ixf_F.copy_blocks": "copy_in_torch", "ixf_F.swap_blocks": "swap_in_torch"}


def edits(vllm: Installation) -> Edits:
    hooks: list[Edit] = []
    for lacking, ours in IN_TORCH.items():
        if vllm.holds(KERNELS, lacking):
            hooks += [
                AddImport(f"from vllm._overlays.block_copy import {ours}"),
                Replace(lacking, ours),
            ]
    return {KERNELS: hooks}


OVERLAY = Overlay(
    summary="Copy and swap cache blocks in plain torch",
    mends=["block-copy"],
    guarded=[KERNELS],
    edits=edits,
)
