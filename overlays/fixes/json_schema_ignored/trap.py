from patcher.traps import Trap, has_code

TRAP = Trap(
    file="entrypoints/openai/protocol.py",
    effect="response_format json_schema is silently ignored",
    detect=has_code(
        "'json_object'", within="ChatCompletionRequest.to_sampling_params", unless="'json_schema'"
    ),
)
