"""A step's positions and cache addresses on the device, worked out once for all layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .. import platform
from ..step import Decode, Prefill
from ..tensors import upload
from .kv_cache import KVCache
from .rotary import RotaryTable
from .state_pool import StateIndices, StatePool


@dataclass
class Caches:
    """All that a rank keeps from one step to the next."""

    kv_cache: KVCache
    states: StatePool
    rotary: RotaryTable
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
        ahead = np.add.outer(offsets, np.array([one.position for one in decodes], dtype=np.int64))
        tables = [decode.block_table for decode in decodes]
        self.decode_groups = list(platform.plan_decodes(tables, ahead, kv_cache.layers[0], first))
        self.state_indices = StateIndices(decodes, len(offsets), device)

        self.num_decode_tokens = row = ahead.size
        self.prefills: list[tuple[slice, Prefill]] = []
        for prefill in prefills:
            self.prefills.append((slice(row, row + len(prefill.token_ids)), prefill))
            row += len(prefill.token_ids)
        self.prefill_tables = [upload(device, prefill.block_table)[0] for prefill in prefills]
        tokens = [(one, one.position + offset) for offset in offsets for one in decodes]
        self.positions = Positions(caches, tokens, prefills)

    def decode_rows(self, x: Tensor) -> Tensor:
        """The decodes' rows of x. Even a slice takes time, so a step of decodes makes none."""
        return x[: self.num_decode_tokens] if self.prefills else x


class Positions:
    """For some tokens: their angles, and their slots in the KV cache."""

    def __init__(
        self,
        caches: Caches,
        decoded: Sequence[tuple[Decode, int]],
        prefills: Sequence[Prefill] = (),
    ) -> None:
        """The tokens are those at these indices of decodes' sequences, and then the prefills'."""
        self.kv_cache, size = caches.kv_cache, caches.kv_cache.spec.block_size
        positions = [np.array([at - one.lag for one, at in decoded], np.int64)]
        slots = [np.array([one.block_table[at // size] * size + at % size for one, at in decoded])]
        for prefill in prefills:
            indices = np.arange(prefill.start, prefill.start + len(prefill.token_ids))
            blocks = prefill.block_table[indices // size]
            blocks = np.where(indices < prefill.num_cached, self.kv_cache.null_block, blocks)
            slots.append(blocks * size + indices % size)
            positions.append(indices if prefill.rope_positions is None else prefill.rope_positions)
        if any(part.ndim > 1 for part in positions):
            positions = [np.broadcast_to(part, (3, part.shape[-1])) for part in positions]
        [self.slots] = upload(caches.device, np.concatenate(slots), dtype=np.int32)
        self.rows, self.angles = caches.rotary.at(*upload(caches.device, np.hstack(positions)))
