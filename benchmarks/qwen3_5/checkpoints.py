"""Checkpoints with the same random layers: plain, with a text that is known, and with a tower."""

from __future__ import annotations

import copy
import json
import os
import shutil
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

from .measuring import ACCEPTANCES, DEVICE, DTYPE, IMAGE_TOKEN, WORK

_LAYERS = 8
PREPROCESSOR = {
    "size": {"shortest_edge": 1 << 16, "longest_edge": 1 << 24},
    "patch_size": 16,
    "image_mean": [0.5] * 3,
    "image_std": [0.5] * 3,
}
_SHARDED = (
    *("num_attention_heads", "num_key_value_heads", "vocab_size"),
    *("linear_num_key_heads", "linear_num_value_heads"),
    *("moe_intermediate_size", "shared_expert_intermediate_size"),
)


def build(config_file: str, ranks: int) -> Any:
    """A whole model, which has the sizes of one rank's shard."""
    fields = json.loads(Path(config_file).read_text())["text_config"]
    fields.update({key: -(-fields[key] // ranks) for key in _SHARDED})
    fields.update(bos_token_id=0, eos_token_id=0)
    fields.update(num_hidden_layers=_LAYERS, layer_types=fields["layer_types"][:_LAYERS])
    fields.update(architectures=["Qwen3_5MoeForCausalLM"], dtype=DTYPE)
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.Qwen3_5MoeTextConfig(**fields), dtype=getattr(torch, DTYPE)
        ).eval()
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # States that last from a few tokens to thousands.
            weight.uniform_(-8, 0)
    # transformers starts them so small that the layers drown them, and rounding then reroutes
    # tokens in a cascade.
    model.model.embed_tokens.weight.normal_()

    layers = dict(model.state_dict())
    ends = {name: layers.pop(name) for name in ("model.embed_tokens.weight", "lm_head.weight")}
    save_file(layers, WORK / "layers")
    for name, own in (("random", ends), ("cycling", _cycling(model))):
        folder = WORK / name
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(fields))
        (folder / "layers.safetensors").symlink_to(WORK / "layers")
        save_file(own, folder / "own.safetensors")
    return model


def with_tower(model: Any, config_file: str) -> Any:
    """The same model behind a vision tower of the real shape. It is saved as "seeing"."""
    fields = json.loads(Path(config_file).read_text())
    fields["text_config"] = json.loads((WORK / "random/config.json").read_text())
    fields["image_token_id"] = IMAGE_TOKEN
    with torch.device(DEVICE):
        config = transformers.Qwen3_5MoeConfig(**copy.deepcopy(fields))
        seeing = transformers.AutoModelForImageTextToText.from_config(config, dtype=model.dtype)
    seeing.model.language_model, seeing.lm_head = model.model, model.lm_head

    folder = shutil.copytree(WORK / "random", WORK / "seeing", symlinks=True, copy_function=os.link)
    (folder / "config.json").unlink()
    (folder / "config.json").write_text(json.dumps(fields))
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSOR))
    save_file(seeing.model.visual.state_dict(prefix="model.visual."), folder / "tower.safetensors")
    return seeing.eval()


def _cycling(model: Any) -> dict[str, Any]:
    """The model follows each token with the next. The head does too, except after a *hard* one.

    Embeddings are large enough to outweigh the layers, and row t + 1 of lm_head is token t's.
    The head sees only an embedding's first half, which for a hard token is a weaker copy of
    another's. So how often a draft is right depends on how many tokens of a region are hard.
    """
    embedding = torch.randn_like(model.lm_head.weight) * 8
    size, hidden = embedding.shape
    region = size // len(ACCEPTANCES)
    chances = torch.tensor(ACCEPTANCES).repeat_interleave(region)
    hard = (torch.rand(len(chances)) >= chances).nonzero()[:, 0]
    embedding[hard, : hidden // 2] = embedding[len(chances) - 1, : hidden // 2] / 2
    sees = torch.eye(hidden, 2 * hidden).to(embedding)
    sees[hidden // 2 :] = 0
    layer = model.model.layers[-1].state_dict()
    norms = ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")
    return {
        "model.embed_tokens.weight": embedding,
        "lm_head.weight": embedding.roll(1, 0) / 256,
        "mtp.fc.weight": sees * 8,
        **{f"mtp.layers.0.{name}": weight.clone() for name, weight in layer.items()},
        **{f"mtp.{name}.weight": embedding.new_zeros(hidden) for name in norms},
    }
