"""A Llama of random weights with a byte tokenizer. It is written by hand: the host has no torch."""

import json
import math
import random
import struct
from pathlib import Path

WINDOW = 8192
# Four heads of the smallest size that the kernels take, so that tensor parallel 4 works.
_LAYERS, _HIDDEN, _HEADS, _KV_HEADS, _HEAD_SIZE = 2, 64, 4, 2, 64
_SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
_TAGS = (
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
)
_ADDED = {token: 256 + index for index, token in enumerate(_SPECIAL + _TAGS)}
_VOCABULARY = 256 + len(_ADDED)


def write_tiny_model(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    template = Path(__file__).with_name("chat_template.jinja").read_text()
    files = {
        "config.json": _config(),
        "tokenizer.json": _tokenizer(),
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
            "additional_special_tokens": ["<|im_start|>"],
            "clean_up_tokenization_spaces": False,
            "chat_template": template,
        },
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    (folder / "model.safetensors").write_bytes(_weights())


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
        "eos_token_id": _ADDED["<|im_end|>"],
        "tie_word_embeddings": False,
    }


def _tokenizer() -> dict[str, object]:
    # The byte-level alphabet: a byte that prints is itself, and the others count up from 256.
    hidden = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
    spelling = {
        byte: chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)
    }
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": number, "content": token, "special": token in _SPECIAL, **plain}
            for token, number in _ADDED.items()
        ],
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": {c: byte for byte, c in spelling.items()}, "merges": []},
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


def _weights() -> bytes:
    """In the safetensors format. At this scale the whole context sways each token."""
    draw = random.Random(0)
    header, data = {}, bytearray()
    for name, shape in _shapes().items():
        count, start = math.prod(shape), len(data)
        values = (draw.gauss(0, shape[1] ** -0.5) if shape[1:] else 1 for _ in range(count))
        data += struct.pack(f"<{count}f", *values)
        header[f"{name}.weight"] = {
            "dtype": "F32",
            "shape": shape,
            "data_offsets": [start, len(data)],
        }
    text = json.dumps({"__metadata__": {"format": "pt"}, **header}).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data
