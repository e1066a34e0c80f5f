from patcher.api import Overlay, decorate

OVERLAY = Overlay(
    summary="When the engine dies, tell the clients and exit with status 1",
    edits={
        "entrypoints/launcher.py": decorate(
            "vllm._overlays.silent_death.ending_with_the_engine", to="serve_http"
        )
    },
)
