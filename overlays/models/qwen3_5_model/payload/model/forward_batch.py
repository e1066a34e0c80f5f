"""A step's positions and cache addresses on the device, worked out once for all layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..step import Decode, Prefill
from .attention_backend import DecodeAttention, PrefillAttention
from .kv_cache import NULL_BLOCK, KVCache
from .ops import upload
from .rotary import RotaryEmbedding
from .state_pool import StateIndices, StatePool


@dataclass
class Caches:
    """All that a rank keeps from one step to the next."""

    kv_cache: KVCache
    states: StatePool
    rotary: RotaryEmbedding
    device: torch.device
    use_paged_kernel: bool


class ForwardBatch:
    def __init__(
        self,
        caches: Caches,
        decodes: Sequence[Decode],
        prefills: Sequence[Prefill],
        offsets: range,
        first: int = 0,
    ) -> None:
        """Each decode has a row for each offset from its position. Attention starts at `first`."""
        self.caches, spec, device = caches, caches.kv_cache.spec, caches.device
        self.prefills: list[tuple[slice, Prefill]] = []
        self.backends: list[tuple[slice, DecodeAttention | PrefillAttention]] = []

        tables = [decode.block_table for decode in decodes]
        ahead = np.add.outer(offsets, np.array([one.position for one in decodes], dtype=np.int64))
        positions, blocks = [ahead.ravel()], [np.empty_like(ahead)]
        for column, table in enumerate(tables):
            blocks[0][:, column] = table[ahead[:, column] // spec.block_size]
        self.num_decode_tokens = row = ahead.size
        if decodes:
            backend = DecodeAttention(tables, ahead, spec, device, caches.use_paged_kernel, first)
            self.backends.append((slice(0, row), backend))

        for prefill in prefills:
            rows = slice(row, row + len(prefill.token_ids))
            self.prefills.append((rows, prefill))
            self.backends.append((rows, PrefillAttention(prefill, device)))
            own_positions, own_blocks = _positions_and_blocks(prefill, spec.block_size)
            positions.append(own_positions)
            blocks.append(own_blocks)
            row = rows.stop

        self.positions = Positions(caches, np.concatenate(positions), np.concatenate(blocks, None))
        self.state_indices = StateIndices(decodes, len(offsets), device)

    def decode_rows(self, x: Tensor) -> Tensor:
        """The decodes' rows of x. Even a slice takes time, so a step of decodes makes none."""
        return x[: self.num_decode_tokens] if self.prefills else x


class Positions:
    """For some tokens: their rotary embedding, and their places in the KV cache."""

    def __init__(self, caches: Caches, positions: Any, blocks: Any) -> None:
        self.kv_cache = caches.kv_cache
        offsets = positions % self.kv_cache.spec.block_size
        on_device, block, offset = upload(caches.device, positions, blocks, offsets)
        self.slot_mapping, self.rotate = (block, offset), caches.rotary.at(on_device)

    @classmethod
    def of(cls, caches: Caches, prefill: Prefill) -> Positions:
        return cls(caches, *_positions_and_blocks(prefill, caches.kv_cache.spec.block_size))


def _positions_and_blocks(prefill: Prefill, block_size: int) -> tuple[Any, Any]:
    """Each token's position, and the block to write its keys and values to."""
    positions = np.arange(prefill.start, prefill.start + len(prefill.token_ids))
    blocks = prefill.block_table[positions // block_size]
    return positions, np.where(positions < prefill.num_cached, NULL_BLOCK, blocks)
