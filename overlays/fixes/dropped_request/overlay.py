from patcher.api import AddImport, Overlay, Replace

OVERLAY = Overlay(
    summary="Free the slot of a request whose client has gone",
    edits={
        # A generator that is waiting for output is ended by cancelling it, not by closing it.
        "engine/async_llm_engine.py": [
            Replace(
                "GeneratorExit",
                "(GeneratorExit, asyncio.CancelledError)",
                within="AsyncStream.generator",
            )
        ],
        "utils.py": [
            AddImport("from vllm._overlays.dropped_request import wait_or_cancel"),
            Replace("asyncio.wait", "wait_or_cancel", within="iterate_with_cancellation"),
        ],
        "entrypoints/openai/api_server.py": [
            AddImport("from vllm._overlays.dropped_request.watch import WATCH"),
            Replace(
                "app.include_router(router)", "app.include_router(router, dependencies=[WATCH])"
            ),
        ],
    },
)
