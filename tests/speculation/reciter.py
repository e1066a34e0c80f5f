"""A tiny Qwen3.5 that recites the alphabet, with an MTP head that errs after chosen letters.

No layer adds anything to the embedding, so the next letter depends on the last alone.
"""

import json

import numpy as np

from patcher.rehearsal.tensor_file import write_tensors
from patcher.rehearsal.tiny_model import write_tiny_model

HIDDEN, HEAD, LINEAR_HEAD, LETTERS = 128, 64, 128, 26
MISSED_AFTER = "dhlptx"


def write_reciter(folder, first="a"):
    """`first` is the byte that its alphabet begins with."""
    write_tiny_model(folder)  # For its byte tokenizer and chat template.
    tiny = json.loads((folder / "config.json").read_text())
    config = {
        "architectures": ["Qwen3_5ForCausalLM"],
        "model_type": "qwen3_5_text",
        "dtype": "bfloat16",
        **{key: tiny[key] for key in ("vocab_size", "eos_token_id", "tie_word_embeddings")},
        **dict.fromkeys(("hidden_size", "intermediate_size"), HIDDEN),
        **dict.fromkeys(("linear_key_head_dim", "linear_value_head_dim"), LINEAR_HEAD),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 2),
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_hidden_layers"), 2),
        "head_dim": HEAD,
        "layer_types": ["linear_attention", "full_attention"],
        "max_position_embeddings": 2048,
        "mtp_num_hidden_layers": 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    write_tensors(folder / "model.safetensors", _weights(tiny["vocab_size"], ord(first)), "float32")
    return folder


def _weights(vocabulary, first):
    # Each letter has an axis of its own, and any other token is taken for "z".
    letters = np.arange(LETTERS)
    axes = np.full(vocabulary, LETTERS - 1)
    axes[first + letters] = letters
    head = np.zeros((vocabulary, HIDDEN))
    head[first + letters, :LETTERS] = 0.5
    for step, weight in enumerate((1.0, 0.85, 0.8, 0.75, 0.7), 1):  # Runners-up, for sampling.
        head[first + (letters + step) % LETTERS, letters] = weight
    join = np.eye(HIDDEN, 2 * HIDDEN)  # The head reads the embedding, and not the hidden state.
    for axis in (ord(letter) - ord("a") for letter in MISSED_AFTER):
        join[:, axis] = np.roll(join[:, axis], 1)
    weights = {f"{name}.weight": np.zeros(shape) for name, shape in _idle_shapes().items()}
    return weights | {
        "model.embed_tokens.weight": np.eye(HIDDEN)[axes],
        "lm_head.weight": head,
        "mtp.fc.weight": join,
        "model.layers.0.linear_attn.A_log": np.zeros(2),
        "model.layers.0.linear_attn.dt_bias": np.zeros(2),
    }


def _idle_shapes():
    square, width = (HIDDEN, HIDDEN), 2 * LINEAR_HEAD
    common = {f"mlp.{name}_proj": square for name in ("gate", "up", "down")}
    common |= dict.fromkeys(("input_layernorm", "post_attention_layernorm"), HIDDEN)
    full = {"q_proj": (2 * HIDDEN, HIDDEN), "q_norm": HEAD, "k_norm": HEAD}
    full |= dict.fromkeys(("k_proj", "v_proj", "o_proj"), square)
    linear = {
        "in_proj_qkv": (3 * width, HIDDEN),
        "in_proj_z": (width, HIDDEN),
        **dict.fromkeys(("in_proj_a", "in_proj_b"), (2, HIDDEN)),
        "conv1d": (3 * width, 1, 4),
        "norm": LINEAR_HEAD,
        "out_proj": (HIDDEN, width),
    }
    norms = ("model.norm", "mtp.norm", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden")
    shapes = dict.fromkeys(norms, HIDDEN)
    for layer, mixer, parts in (
        ("model.layers.0", "linear_attn", linear),
        ("model.layers.1", "self_attn", full),
        ("mtp.layers.0", "self_attn", full),
    ):
        shapes |= {f"{layer}.{name}": shape for name, shape in common.items()}
        shapes |= {f"{layer}.{mixer}.{name}": shape for name, shape in parts.items()}
    return shapes
