from patcher.api import Overlay, decorate

OURS = "vllm._overlays.request_failures"

OVERLAY = Overlay(
    summary="Let other overlays fail one request from inside the engine",
    edits={
        "entrypoints/openai/api_server.py": decorate(
            f"{OURS}.raising_failures", to="init_app_state"
        ),
        "entrypoints/openai/serving_engine.py": decorate(
            f"{OURS}.reporting_as_500", to="OpenAIServing.create_error_response"
        ),
    },
)
