from patcher.traps import Trap, causes, has_code, layout

TRAP = Trap(
    file=layout.BLOCK_MANAGER,
    effect="a request with n above 1 that nearly fills the cache can block the engine",
    detect=has_code("self.block_allocator.get_num_total_blocks(device) < num_blocks_touched"),
    cause=causes.several_sequences,
    workaround="keep n at 1 in requests",
)
