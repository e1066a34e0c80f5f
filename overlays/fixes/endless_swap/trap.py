from patcher.traps import Installation, Trap, causes, layout


def watermark_forgotten(vllm: Installation, file: str) -> bool:
    never = "self.block_allocator.get_num_total_blocks(device) < num_blocks_touched"
    return vllm.holds(file, never)


TRAP = Trap(
    file=layout.BLOCK_MANAGER,
    effect="a request with n above 1 that nearly fills the cache can block the engine",
    detect=watermark_forgotten,
    cause=causes.several_sequences,
    workaround="keep n at 1 in requests",
)
