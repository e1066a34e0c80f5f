from patcher.api import AddDecorator, AddImport, Overlay

OVERLAY = Overlay(
    summary="Hold sampling to a grammar, and reasoning to its budget",
    requires=["grammar", "qwen3-output"],
    edits={
        "engine/llm_engine.py": [
            AddImport("from vllm._overlays.steering import attach_engine_params"),
            AddDecorator(
                "attach_engine_params", to="LLMEngine._create_sequence_group_with_sampling"
            ),
        ]
    },
)
