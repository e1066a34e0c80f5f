from patcher.api import Overlay, decorate

OVERLAY = Overlay(
    summary="Hold sampling to a grammar, and reasoning to its budget",
    requires=["grammar"],
    edits={
        "engine/llm_engine.py": decorate(
            "vllm._overlays.steering.attach_engine_params",
            to="LLMEngine._create_sequence_group_with_sampling",
        )
    },
)
