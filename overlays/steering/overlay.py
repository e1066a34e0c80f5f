from patcher.api import AddImport, Insert, Overlay

OVERLAY = Overlay(
    summary="Hold sampling to a grammar, and reasoning to its budget",
    requires=["grammar"],
    edits={
        "engine/llm_engine.py": [
            AddImport("from vllm._overlays.steering import prepare_steering"),
            Insert(
                "prepare_steering(sampling_params, self.tokenizer, lora_request)",
                after="sampling_params.update_from_generation_config(...)",
                within="LLMEngine._create_sequence_group_with_sampling",
            ),
        ]
    },
)
