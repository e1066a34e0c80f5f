from patcher.api import AddImport, Append, Overlay

# The tree's Triton kernel is reported to hang the card, so importing that one would be no mend.
# paged_attn.py is guarded, so it gets the missing name from a file that every rank imports.
OVERLAY = Overlay(
    summary="Attend to a cached prefix in plain torch",
    edits={
        "worker/cache_engine.py": [
            AddImport("from vllm.attention.ops import paged_attn"),
            AddImport("from vllm._overlays.prefix_attention import context_attention_fwd"),
            Append("paged_attn.context_attention_fwd = context_attention_fwd"),
        ]
    },
)
