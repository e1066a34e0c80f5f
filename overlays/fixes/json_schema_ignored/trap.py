from patcher.traps import Installation, Trap


def only_json_object_read(vllm: Installation, file: str) -> bool:
    within = "ChatCompletionRequest.to_sampling_params"
    return vllm.holds(file, "'json_object'", within) and not vllm.holds(
        file, "'json_schema'", within
    )


TRAP = Trap(
    file="entrypoints/openai/protocol.py",
    effect="response_format json_schema is silently ignored",
    detect=only_json_object_read,
)
