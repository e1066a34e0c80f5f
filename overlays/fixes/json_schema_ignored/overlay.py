from patcher.api import AddDecorator, AddImport, Overlay

OVERLAY = Overlay(
    summary="Enforce response_format json_schema",
    requires=["steering"],
    edits={
        "entrypoints/openai/protocol.py": [
            AddImport("from vllm._overlays.json_schema_ignored import enforcing_schema"),
            AddDecorator("enforcing_schema", to="ChatCompletionRequest.to_sampling_params"),
            AddDecorator("enforcing_schema", to="CompletionRequest.to_sampling_params"),
        ]
    },
)
