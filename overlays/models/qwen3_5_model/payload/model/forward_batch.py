"""A step's positions and cache addresses on the device, worked out once for all layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import platform
from ..step import Decode, Prefill
from ..tensors import upload
from .kv_cache import KVCache
from .state_pool import StateIndices, StatePool


@dataclass
class Caches:
    """All that a rank keeps from one step to the next."""

    kv_cache: KVCache
    states: StatePool
    rotary_table: Tensor
    device: torch.device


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
        self.caches, kv_cache, device = caches, caches.kv_cache, caches.device
        self.prefills: list[tuple[slice, Prefill]] = []
        self.prefill_tables = [upload(device, prefill.block_table)[0] for prefill in prefills]

        tables = [decode.block_table for decode in decodes]
        ahead = np.add.outer(offsets, np.array([one.position for one in decodes], dtype=np.int64))
        positions, blocks = [ahead.ravel()], [np.empty_like(ahead)]
        for column, table in enumerate(tables):
            blocks[0][:, column] = table[ahead[:, column] // kv_cache.spec.block_size]
        self.num_decode_tokens = row = ahead.size
        self.decode_groups = list(platform.plan_decodes(tables, ahead, kv_cache.layers[0], first))

        for prefill in prefills:
            rows = slice(row, row + len(prefill.token_ids))
            self.prefills.append((rows, prefill))
            own_positions, own_blocks = _positions_and_blocks(prefill, kv_cache)
            positions.append(own_positions)
            blocks.append(own_blocks)
            row = rows.stop

        self.positions = Positions(caches, np.concatenate(positions), np.concatenate(blocks, None))
        self.state_indices = StateIndices(decodes, len(offsets), device)

    def decode_rows(self, x: Tensor) -> Tensor:
        """The decodes' rows of x. Even a slice takes time, so a step of decodes makes none."""
        return x[: self.num_decode_tokens] if self.prefills else x


class Positions:
    """For some tokens: their positions, and their slots in the KV cache."""

    def __init__(self, caches: Caches, positions: Any, blocks: Any) -> None:
        self.caches, size = caches, caches.kv_cache.spec.block_size
        [self.on_device] = upload(caches.device, positions)
        [self.slots] = upload(caches.device, blocks * size + positions % size, dtype=np.int32)

    @classmethod
    def of(cls, caches: Caches, prefill: Prefill) -> Positions:
        return cls(caches, *_positions_and_blocks(prefill, caches.kv_cache))


def _positions_and_blocks(prefill: Prefill, kv_cache: KVCache) -> tuple[Any, Any]:
    """Each token's position, and the block to write its keys and values to."""
    positions = np.arange(prefill.start, prefill.start + len(prefill.token_ids))
    blocks = prefill.block_table[positions // kv_cache.spec.block_size]
    return positions, np.where(positions < prefill.num_cached, kv_cache.null_block, blocks)
