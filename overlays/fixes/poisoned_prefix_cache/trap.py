from patcher.traps import Trap, causes, layout

TRAP = Trap(
    file=layout.BLOCK_MANAGER,
    effect="a request dropped during chunked prefill gives its retry garbage",
    detect=lambda vllm, file: vllm.holds(file, "self.block_allocator.mark_blocks_as_computed([])"),
    cause=causes.both(causes.prefix_caching, causes.chunked_prefill),
    workaround="leave out --enable-prefix-caching",
)
