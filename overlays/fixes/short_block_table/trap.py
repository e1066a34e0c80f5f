from patcher.traps import Installation, Trap, causes


def only_cached_blocks_passed(vllm: Installation, file: str) -> bool:
    # A kit that mends this in the runner may count on the first chunk's table staying short.
    is_mended = vllm.holds("worker/model_runner.py", "inter_data.prefix_cache_hit = False")
    return vllm.holds(file, "block_table = computed_block_nums") and not is_mended


TRAP = Trap(
    file="attention/backends/utils.py",
    effect="after a prefix hit, later chunks attend to too few blocks",
    detect=only_cached_blocks_passed,
    cause=causes.both(causes.prefix_caching, causes.chunked_prefill),
    certain=True,
    workaround="leave out --enable-prefix-caching",
    avoided_by_our_model=True,
)
