from patcher.traps import Installation, Trap, causes


def cancelling_aborts_nothing(vllm: Installation, file: str) -> bool:
    handler = "try: ...\nexcept GeneratorExit: ..."
    return vllm.holds(file, handler, "AsyncStream.generator")


TRAP = Trap(
    file="engine/async_llm_engine.py",
    effect="with --disable-frontend-multiprocessing or --api-key, a dropped request runs on",
    detect=cancelling_aborts_nothing,
    cause=causes.either(causes.in_process, causes.given("--api-key"), causes.given("VLLM_API_KEY")),
)
