from patcher.traps import Installation, Trap, causes


def grammar_built_in_engine_loop(vllm: Installation, file: str) -> bool:
    call = "build_guided_decoding_logits_processor_async(...)"
    return vllm.holds(file, call, "_AsyncLLMEngine.add_request_async")


TRAP = Trap(
    file="engine/async_llm_engine.py",
    effect="with --disable-frontend-multiprocessing, "
    "a schema that can't be translated kills the engine",
    detect=grammar_built_in_engine_loop,
    cause=causes.in_process,
    workaround="let the engine have a process of its own",
)
