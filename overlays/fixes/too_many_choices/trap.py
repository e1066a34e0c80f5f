from patcher.traps import Trap, has_code

TRAP = Trap(
    file="engine/llm_engine.py",
    effect="n above --max-num-seqs blocks every later request",
    detect=has_code(
        "SequenceGroup(...)",
        within="LLMEngine._create_sequence_group_with_sampling",
        unless="(...).max_num_seqs",
    ),
)
