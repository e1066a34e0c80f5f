from patcher.api import Overlay, decorate

OVERLAY = Overlay(
    summary="Give a seed the same answer whatever else is running",
    edits={
        "model_executor/layers/sampler.py": decorate(
            "vllm._overlays.unstable_seed.drawing_apart", to="_multinomial"
        )
    },
)
