from patcher.traps import Installation, Trap


def prompt_tokens_unchecked(vllm: Installation, file: str) -> bool:
    within = "LLMEngine._validate_model_inputs"
    return vllm.holds(file, "prompt_ids", within) and not vllm.holds(file, "max(...)", within)


TRAP = Trap(
    file="engine/llm_engine.py",
    effect="a prompt token outside the vocabulary kills the engine",
    detect=prompt_tokens_unchecked,
)
