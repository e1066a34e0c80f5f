from patcher.traps import Installation, Trap, abilities, causes, layout


def arguments_logged(vllm: Installation, file: str) -> bool:
    logs = layout.ARGUMENTS_LOG.find(vllm)
    is_redacted = logs and b"redact" in vllm.read(logs)
    return not is_redacted and abilities.has_flag(vllm, "--api-key")


TRAP = Trap(
    file=abilities.SERVER_FLAGS,
    effect="the log shows the value of --api-key",
    detect=arguments_logged,
    cause=causes.given("--api-key"),
    workaround="pass the key in VLLM_API_KEY",
    in_any_release=True,
)
