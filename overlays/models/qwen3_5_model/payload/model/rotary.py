"""The angles of RoPE on the first part of each head."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.model_executor.layers.rotary_embedding import get_rope

_SECTIONS = 11, 11, 10


class RotaryTable:
    """Qwen's mrope: each frequency follows one of three positions, which for text are the same."""

    def __init__(self, config: Any, length: int, dtype: torch.dtype, device: torch.device) -> None:
        self.table = _table(config, length).to(device, dtype)
        # Frequencies go to time, row and column in turn, until those two have had their share.
        sections = config.rope_parameters.get("mrope_section", _SECTIONS)
        frequencies = range(self.table.shape[1] // 2)
        axes = [index % 3 if index // 3 < sections[index % 3] else 0 for index in frequencies]
        self._axes = torch.tensor(axes * 2, device=device)

    def at(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Rows and their table, for positions as [token] or as [time, row or column; token]."""
        if positions.dim() == 1:
            return positions, self.table
        own = self.table.gather(0, positions.T[:, self._axes])
        return torch.arange(len(own), device=own.device), own


def _table(config: Any, positions: int) -> Tensor:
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
