from patcher.traps import Installation, Trap, causes


def wrong_kernel_names(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "ixf_F.copy_blocks(...)") or vllm.holds(file, "ixf_F.swap_blocks(...)")


TRAP = Trap(
    file="_custom_ops.py",
    effect="n of 2, or swapping, calls functions that the kernel library lacks",
    detect=wrong_kernel_names,
    cause=causes.several_sequences,
    workaround="keep n at 1 in requests",
    avoided_by_our_model=True,
)
