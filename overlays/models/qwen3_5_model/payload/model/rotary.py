"""The angles of RoPE on the first part of each head. For text, Qwen's mrope comes to plain RoPE."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.rotary_embedding import get_rope


def rotary_table(config: Any, positions: int) -> Tensor:
    """[position, cosines and sines]"""
    # vLLM's table, since it knows YaRN and the other kinds of --rope-scaling.
    table = get_rope(
        config.head_dim,
        int(config.head_dim * config.partial_rotary_factor),
        config.max_position_embeddings if config.rope_scaling else positions,
        config.rope_theta,
        rope_scaling=config.rope_scaling,
        dtype=torch.float32,
    ).cos_sin_cache[:positions]
    # Drafts may run past the table's end. They are never kept, so any angle will do.
    return torch.cat([table, table[-1:].expand(positions - len(table), -1)])
