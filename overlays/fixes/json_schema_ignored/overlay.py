from patcher.api import AddDecorator, Overlay, decorate

OVERLAY = Overlay(
    summary="Enforce response_format json_schema",
    requires=["steering"],
    edits={
        "entrypoints/openai/protocol.py": [
            *decorate(
                "vllm._overlays.json_schema_ignored.enforcing_schema",
                to="ChatCompletionRequest.to_sampling_params",
            ),
            AddDecorator("enforcing_schema", to="CompletionRequest.to_sampling_params"),
        ]
    },
)
