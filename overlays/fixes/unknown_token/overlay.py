from patcher.api import AddImport, Insert, Overlay

OVERLAY = Overlay(
    summary="Refuse token ids that the model doesn't have",
    edits={
        "entrypoints/openai/serving_engine.py": [
            AddImport("from vllm._overlays.unknown_token import check_tokens"),
            # Before decoding, which fails on some ids, and after encoding, which can make some.
            Insert(
                "check_tokens(self.model_config, request, input_ids)",
                before="tokenizer.decode(...)",
                within="OpenAIServing._normalize_prompt_tokens_to_input",
            ),
            Insert(
                "check_tokens(self.model_config, request, input_ids)",
                before="token_num = len(input_ids)",
                within="OpenAIServing._validate_input",
            ),
        ]
    },
)
