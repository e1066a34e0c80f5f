from patcher.traps import Trap, causes, has_code

TRAP = Trap(
    file="engine/async_llm_engine.py",
    effect="with --disable-frontend-multiprocessing or --api-key, a dropped request runs on",
    detect=has_code("try: ...\nexcept GeneratorExit: ...", within="AsyncStream.generator"),
    cause=causes.either(causes.in_process, causes.given("--api-key"), causes.given("VLLM_API_KEY")),
)
