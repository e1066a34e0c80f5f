from patcher.api import Insert, Overlay

PAGED_ATTENTION = "attention/ops/paged_attn.py"

# The tree's Triton kernel is reported to hang the card, so importing that one would be no mend.
OVERLAY = Overlay(
    summary="Attend to a cached prefix in plain torch",
    mends=["prefix-attention"],
    guarded=[PAGED_ATTENTION],
    edits={
        PAGED_ATTENTION: [
            Insert(
                "from vllm._overlays.prefix_attention import context_attention_fwd",
                before="class PagedAttention: ...",
            )
        ]
    },
)
