from patcher.traps import Installation, Trap, causes


def numbered_by_rank(vllm: Installation, file: str) -> bool:
    within = "RequestOutput.from_seq_group"
    return vllm.holds(file, "if len(seqs) == 1: ...\nelse: ...", within) and vllm.holds(
        file, "cached_outputs[i]", within
    )


TRAP = Trap(
    file="outputs.py",
    effect="the choices of a stream get each other's text",
    detect=numbered_by_rank,
    cause=causes.several_sequences,
    workaround="keep n at 1 in requests",
)
