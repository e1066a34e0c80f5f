from patcher.traps import Trap, has_code

TRAP = Trap(
    file="engine/llm_engine.py",
    effect="a prompt token outside the vocabulary kills the engine",
    detect=has_code("prompt_ids", within="LLMEngine._validate_model_inputs", unless="max(...)"),
)
