from patcher.api import AddDecorator, AddImport, Overlay

OVERLAY = Overlay(
    summary="Refuse more choices than can ever be scheduled together",
    requires=["request-checks"],
    edits={
        "entrypoints/openai/api_server.py": [
            AddImport("from vllm._overlays.too_many_choices import limiting_choices"),
            AddDecorator("limiting_choices", to="init_app_state"),
        ]
    },
)
