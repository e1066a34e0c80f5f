from patcher.api import AddDecorator, AddImport, Overlay

OVERLAY = Overlay(
    summary="When the engine dies, tell the clients and exit with status 1",
    edits={
        "entrypoints/launcher.py": [
            AddImport("from vllm._overlays.silent_death import ending_with_the_engine"),
            AddDecorator("ending_with_the_engine", to="serve_http"),
        ]
    },
)
