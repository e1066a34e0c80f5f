from patcher.traps import Installation, Trap, causes


def slice_of_minus_zero(vllm: Installation, file: str) -> bool:
    within = "Sequence.get_output_token_ids_to_return"
    return vllm.holds(file, "...[-num_new_tokens:]", within) and not vllm.holds(
        file, "num_new_tokens == 0", within
    )


TRAP = Trap(
    file="sequence.py",
    effect="streamed completion_tokens grows by the prompt's length with each chunk",
    detect=slice_of_minus_zero,
    cause=causes.chunked_prefill,
    workaround="pass --enable-chunked-prefill=False",
)
