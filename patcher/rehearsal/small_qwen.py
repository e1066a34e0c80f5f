"""A Qwen3.5 of random weights, for a tree's own model and for launches that draft with MTP."""

import json
import tempfile
from pathlib import Path

from patcher.rehearsal.shrink import write_shrunken
from patcher.rehearsal.tiny_model import WINDOW

# Four ranks divide the heads. One KV head is all that ixformer takes at this head size.
_TEXT = {
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 256,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_conv_kernel_dim": 4,
    "attention_bias": False,
    "attn_output_gate": True,
    "hidden_act": "silu",
    "rms_norm_eps": 1e-6,
    "max_position_embeddings": WINDOW,
    "mtp_num_hidden_layers": 1,
    "dtype": "float32",
    "partial_rotary_factor": 0.25,
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 10_000_000,
        "partial_rotary_factor": 0.25,
        "mrope_interleaved": True,
        "mrope_section": [11, 11, 10],
    },
    "eos_token_id": 0,  # Each token id is replaced by the byte tokenizer's.
}
_VISION = {
    "num_heads": 4,
    "hidden_act": "gelu_pytorch_tanh",
    "in_channels": 3,
    "patch_size": 16,
    "temporal_patch_size": 2,
    "spatial_merge_size": 2,
    "num_position_embeddings": 2304,
    "deepstack_visual_indexes": [],
}
_TOKENS = ("image_token_id", "video_token_id", "vision_start_token_id", "vision_end_token_id")


def write_small_qwen(folder: Path, architecture: str) -> None:
    has_experts = "Moe" in architecture
    kind = "qwen3_5_moe" if has_experts else "qwen3_5"
    experts = {"num_experts_per_tok": 2} if has_experts else {}
    config = {
        "architectures": [architecture],
        "model_type": kind,
        "tie_word_embeddings": False,
        "text_config": {"model_type": f"{kind}_text", **_TEXT, **experts},
        "vision_config": {"model_type": kind, **_VISION},
        **dict.fromkeys(_TOKENS, 0),
    }
    with tempfile.TemporaryDirectory(prefix="patcher-") as source:
        Path(source, "config.json").write_text(json.dumps(config))
        write_shrunken(Path(source), folder, lambda _: None)
