from patcher.api import AddDecorator, AddImport, Overlay

OVERLAY = Overlay(
    summary="Give a seed the same answer whatever else is running",
    edits={
        "model_executor/layers/sampler.py": [
            AddImport("from vllm._overlays.unstable_seed import drawing_apart"),
            AddDecorator("drawing_apart", to="_multinomial"),
        ]
    },
)
