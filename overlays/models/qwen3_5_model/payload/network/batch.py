"""A step's positions and addresses on the device, worked out once for all layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Callable, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .lookback import DecodeLookback, PromptLookback
from .pages import SCRAP, KVCache, Pages
from .rotary import Rotary
from .slots import Slots
from .states import States
from .step import Chunk, Decode
from .tensors import upload


@dataclass
class Memory:
    """All that a rank keeps from one step to the next."""

    cache: KVCache
    states: States
    rotary: Rotary
    device: torch.device
    use_kernel: bool


class Stretch(NamedTuple):
    """Rows of a batch that attend together."""

    rows: slice
    attend: Callable[[Tensor, Pages], Tensor]


class Batch:
    def __init__(
        self,
        memory: Memory,
        decodes: Sequence[Decode],
        chunks: Sequence[Chunk],
        offsets: range,
        first: int = 0,
    ) -> None:
        """Each decode has a row for each offset from its position. Attention starts at `first`."""
        self.cache, self.states = memory.cache, memory.states
        geometry, device = memory.cache.geometry, memory.device
        self.decodes: Stretch | None = None
        self.chunks: list[tuple[Chunk, slice]] = []
        self.stretches: list[Stretch] = []

        tables = [decode.blocks for decode in decodes]
        ahead = np.add.outer(offsets, np.array([one.position for one in decodes], dtype=np.int64))
        positions, blocks = [ahead.ravel()], [np.empty_like(ahead)]
        for column, table in enumerate(tables):
            blocks[0][:, column] = table[ahead[:, column] // geometry.block_size]
        if decodes:
            lookback = DecodeLookback(
                tables, ahead, geometry, device, use_kernel=memory.use_kernel, first=first
            )
            self.decodes = Stretch(slice(0, ahead.size), lookback)
            self.stretches.append(self.decodes)

        row = ahead.size
        for chunk in chunks:
            rows = slice(row, row + len(chunk.tokens))
            self.chunks.append((chunk, rows))
            self.stretches.append(Stretch(rows, PromptLookback(chunk.blocks, chunk.start, device)))
            own, written_to = places_of(chunk, geometry.block_size)
            positions.append(own)
            blocks.append(written_to)
            row = rows.stop

        self.places = Places(memory, np.concatenate(positions), np.concatenate(blocks, axis=None))
        self.slots = Slots(decodes, len(offsets), device)

    def decoding(self, rows: Tensor) -> Tensor:
        """The decodes' part of a tensor. Even a slice takes time, so most steps make none."""
        return rows[self.decodes.rows] if self.decodes and self.chunks else rows


class Places:
    """Where tokens stand: how they are rotated, and where the KV cache keeps them."""

    def __init__(self, memory: Memory, positions: Any, blocks: Any) -> None:
        slots = positions % memory.cache.geometry.block_size
        on_device, block, slot = upload(memory.device, positions, blocks, slots)
        self.in_cache = block, slot
        self.rotate = memory.rotary.at(on_device)


def places_of(chunk: Chunk, block_size: int) -> tuple[Any, Any]:
    """Each token's position, and the block to write it to."""
    positions = np.arange(chunk.start, chunk.start + len(chunk.tokens))
    blocks = np.where(positions < chunk.written, SCRAP, chunk.blocks[positions // block_size])
    return positions, blocks
