from patcher.traps import Installation, Trap


def choices_unchecked(vllm: Installation, file: str) -> bool:
    within = "LLMEngine._create_sequence_group_with_sampling"
    return vllm.holds(file, "SequenceGroup(...)", within) and not vllm.holds(
        file, "(...).max_num_seqs", within
    )


TRAP = Trap(
    file="engine/llm_engine.py",
    effect="n above --max-num-seqs blocks every later request",
    detect=choices_unchecked,
)
