"""RoPE on the first part of each head. For text, Qwen's mrope comes to plain RoPE."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from vllm.model_executor.layers.rotary_embedding import get_rope


class RotaryEmbedding:
    def __init__(self, config: Any, positions: int, device: torch.device) -> None:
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
        table = torch.cat([table, table[-1:].expand(positions - len(table), -1)])
        cos, sin = table.chunk(2, 1)
        self._table = torch.cat([cos, cos, -sin, sin], 1).unsqueeze(1).to(device)

    def at(self, positions: Tensor) -> Callable[[Tensor], None]:
        """A function that rotates [token, head, size] in place."""
        cos, sin = self._table.index_select(0, positions).chunk(2, -1)
        size = cos.shape[-1]

        def rotate(heads: Tensor) -> None:
            turning = heads[..., :size]
            partners = turning.roll(size // 2, -1)
            turning.mul_(cos).addcmul_(partners, sin)

        return rotate
