from patcher.traps import Trap, causes, has_code, layout

TRAP = Trap(
    file=layout.BLOCK_MANAGER,
    effect="a request dropped during chunked prefill gives its retry garbage",
    detect=has_code("self.block_allocator.mark_blocks_as_computed([])"),
    cause=causes.both(causes.prefix_caching, causes.chunked_prefill),
    workaround="leave out --enable-prefix-caching",
)
