from patcher.api import Insert, Overlay

# Only the first rank has sequence groups. The others' logits are None once they have been
# gathered, but a chunk that samples nothing gathers nothing.
OVERLAY = Overlay(
    summary="Let the other ranks pass over a chunk that samples nothing",
    edits={
        "model_executor/layers/logits_processor.py": [
            Insert(
                "if sampling_metadata.seq_groups is None:\n    return None",
                before="logits is not None",
                within="LogitsProcessor.forward",
            )
        ]
    },
)
