from patcher.traps import Installation, Trap, causes


def hit_taken_regardless(vllm: Installation, file: str) -> bool:
    call = "self.block_manager.get_common_computed_block_ids(...)"
    return vllm.holds(file, call, "Scheduler.schedule") and b"prompt_logprobs" not in vllm.read(
        file
    )


TRAP = Trap(
    file="core/scheduler.py",
    effect="asking for a cached prompt's log-probabilities kills the engine",
    detect=hit_taken_regardless,
    cause=causes.prefix_caching,
    workaround="leave out --enable-prefix-caching",
)
