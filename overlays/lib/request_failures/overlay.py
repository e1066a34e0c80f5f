from patcher.api import AddDecorator, AddImport, Overlay

OURS = "vllm._overlays.request_failures"

OVERLAY = Overlay(
    summary="Let other overlays fail one request from inside the engine",
    edits={
        "entrypoints/openai/api_server.py": [
            AddImport(f"from {OURS} import raising_failures"),
            AddDecorator("raising_failures", to="init_app_state"),
        ],
        "entrypoints/openai/serving_engine.py": [
            AddImport(f"from {OURS} import reporting_as_500"),
            AddDecorator("reporting_as_500", to="OpenAIServing.create_error_response"),
        ],
    },
)
