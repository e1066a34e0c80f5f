from patcher.traps import Trap, causes, has_code

TRAP = Trap(
    file="engine/async_llm_engine.py",
    effect="with --disable-frontend-multiprocessing, "
    "a schema that can't be translated kills the engine",
    detect=has_code(
        "build_guided_decoding_logits_processor_async(...)",
        within="_AsyncLLMEngine.add_request_async",
    ),
    cause=causes.in_process,
    workaround="let the engine have a process of its own",
)
