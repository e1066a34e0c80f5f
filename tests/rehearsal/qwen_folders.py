"""Folders that hold a large Qwen3.5 model's small files, and no weights."""

import json
import shutil

from tests.support import write

TEXT = {
    "model_type": "qwen3_5_moe_text",
    "dtype": "bfloat16",
    "vocab_size": 200_000,
    "hidden_size": 3072,
    "num_hidden_layers": 48,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 12,
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "max_position_embeddings": 131072,
    "mtp_num_hidden_layers": 1,
    "eos_token_id": 199_990,
    "pad_token_id": None,
}
NESTED = {
    "architectures": ["Qwen3_5MoeForConditionalGeneration"],
    "model_type": "qwen3_5_moe",
    "image_token_id": 199_999,
    "text_config": TEXT,
    "vision_config": {"depth": 24, "num_heads": 4},
}


def folder_of(folder, config=NESTED, **others):
    """`others` are JSON files by their stems."""
    for stem, content in {"config": config, **others}.items():
        write(folder / f"{stem}.json", json.dumps(content, indent=2))
    return folder


def qwen_folder(folder, qwen_files, name="Qwen3.6-35B-A3B"):
    folder.mkdir()
    shutil.copyfile(qwen_files / f"{name}.config.json", folder / "config.json")
    shutil.copyfile(qwen_files / "qwen3_6.chat_template.jinja", folder / "chat_template.jinja")
    return folder
