from patcher.api import Insert, Overlay

# A chunk of prefill makes no token, and a slice from -0 is the whole sequence.
OVERLAY = Overlay(
    summary="Count no completion tokens for a chunk of the prompt",
    edits={
        "sequence.py": [
            Insert(
                "if num_new_tokens == 0:\n    return []",
                before="...[-num_new_tokens:]",
                within="Sequence.get_output_token_ids_to_return",
            )
        ]
    },
)
