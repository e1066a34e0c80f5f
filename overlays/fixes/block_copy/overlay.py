from patcher.api import AddImport, Append, Edit, Edits, Installation, Overlay

# The library has these under other names, but nobody has confirmed what arguments they take.
IN_TORCH = {"copy_blocks": "copy_in_torch", "swap_blocks": "swap_in_torch"}


def edits(vllm: Installation) -> Edits:
    """_custom_ops.py is guarded, so its functions are replaced from the file that needs them."""
    hooks: list[Edit] = [AddImport("from vllm import _custom_ops")]
    for lacking, ours in IN_TORCH.items():
        if vllm.holds("_custom_ops.py", f"ixf_F.{lacking}(...)"):
            hooks += [
                AddImport(f"from vllm._overlays.block_copy import {ours}"),
                Append(f"_custom_ops.{lacking} = {ours}"),
            ]
    return {"worker/cache_engine.py": hooks}


OVERLAY = Overlay(summary="Copy and swap cache blocks in plain torch", edits=edits)
