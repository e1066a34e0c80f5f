from patcher.api import Overlay, decorate

OVERLAY = Overlay(
    summary="Refuse more choices than can ever be scheduled together",
    requires=["request-checks"],
    edits={
        "entrypoints/openai/api_server.py": decorate(
            "vllm._overlays.too_many_choices.limiting_choices", to="init_app_state"
        )
    },
)
