from patcher.traps import Installation, Trap


def only_requests_notice(vllm: Installation, file: str) -> bool:
    return vllm.holds(file, "(...).should_exit") and vllm.holds(file, "def serve_http(): ...")


TRAP = Trap(
    file="entrypoints/launcher.py",
    effect="when the engine dies, streams are cut, and the server lingers or exits with status 0",
    detect=only_requests_notice,
)
