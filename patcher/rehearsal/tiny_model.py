"""A Llama of random weights with a byte tokenizer. It is written by hand: the host has no torch."""

import json
import math
import random
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from patcher.rehearsal.byte_tokenizer import END_OF_TURN, ByteTokenizer
from patcher.rehearsal.tensor_file import write_tensors

WINDOW = 8192
# Four heads of the smallest size that the kernels take, so that tensor parallel 4 works.
_LAYERS, _HIDDEN, _HEADS, _KV_HEADS, _HEAD_SIZE = 2, 64, 4, 2, 64
_TOKENIZER = ByteTokenizer()
_VOCABULARY = _TOKENIZER.size


def write_tiny_model(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"config.json": _config(), **_TOKENIZER.files()}.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    write_tensors(folder / "model.safetensors", _weights(), "float32")


def _config() -> dict[str, object]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "float32",
        "vocab_size": _VOCABULARY,
        "hidden_size": _HIDDEN,
        "intermediate_size": 2 * _HIDDEN,
        "num_hidden_layers": _LAYERS,
        "num_attention_heads": _HEADS,
        "num_key_value_heads": _KV_HEADS,
        "head_dim": _HEAD_SIZE,
        "max_position_embeddings": WINDOW,
        "bos_token_id": None,
        "eos_token_id": _TOKENIZER.added[END_OF_TURN],
        "tie_word_embeddings": False,
    }


def _shapes() -> dict[str, tuple[int, ...]]:
    layer = {
        "input_layernorm": (_HIDDEN,),
        "self_attn.q_proj": (_HEADS * _HEAD_SIZE, _HIDDEN),
        "self_attn.k_proj": (_KV_HEADS * _HEAD_SIZE, _HIDDEN),
        "self_attn.v_proj": (_KV_HEADS * _HEAD_SIZE, _HIDDEN),
        "self_attn.o_proj": (_HIDDEN, _HEADS * _HEAD_SIZE),
        "post_attention_layernorm": (_HIDDEN,),
        "mlp.gate_proj": (2 * _HIDDEN, _HIDDEN),
        "mlp.up_proj": (2 * _HIDDEN, _HIDDEN),
        "mlp.down_proj": (_HIDDEN, 2 * _HIDDEN),
    }
    return {
        "model.embed_tokens": (_VOCABULARY, _HIDDEN),
        **{
            f"model.layers.{n}.{name}": shape
            for n in range(_LAYERS)
            for name, shape in layer.items()
        },
        "model.norm": (_HIDDEN,),
        "lm_head": (_VOCABULARY, _HIDDEN),
    }


def _weights() -> dict[str, NDArray[np.float32]]:
    """Random weights, at a scale where the whole context sways each token."""
    draw = random.Random(0)
    weights = {}
    for name, shape in _shapes().items():
        count = math.prod(shape)
        values = [draw.gauss(0, shape[1] ** -0.5) if shape[1:] else 1 for _ in range(count)]
        weights[f"{name}.weight"] = np.array(values, np.float32).reshape(shape)
    return weights
