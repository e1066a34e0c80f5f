from patcher.api import AddDecorator, AddImport, Overlay

OVERLAY = Overlay(
    summary="Hold sampling to a grammar, and reasoning to its budget",
    requires=["grammar"],
    edits={
        "engine/llm_engine.py": [
            AddImport("from vllm._overlays.steering import with_constraints_processor"),
            AddDecorator(
                "with_constraints_processor", to="LLMEngine._create_sequence_group_with_sampling"
            ),
        ]
    },
)
