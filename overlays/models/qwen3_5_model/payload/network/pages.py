"""The KV cache, laid out as the card's decoding kernel reads it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .step import Chores

SCRAP = -1  # A block beyond the scheduler's, for writes that must not land.


class Geometry(NamedTuple):
    layers: int
    heads: int  # Of keys and values, on this rank.
    head_size: int
    block_size: int
    dtype: torch.dtype

    @property
    def token_bytes(self) -> int:
        """Of one layer."""
        return 2 * self.heads * self.head_size * int(torch.finfo(self.dtype).bits) // 8

    @property
    def block_bytes(self) -> int:
        return self.layers * self.block_size * self.token_bytes


class Pages:
    """One layer. Keys are [block, head, size / x, slot, x], values [block, head, size, slot]."""

    def __init__(self, memory: Tensor, geometry: Geometry) -> None:
        _, heads, size, slots, _ = geometry
        x = 16 // memory.element_size()
        self.keys = memory[0].view(-1, heads, size // x, slots, x)
        self.values = memory[1].view(-1, heads, size, slots)
        self._key_slots = self.keys.movedim(3, 1)
        self._value_slots = self.values.movedim(3, 1)

    def write(self, places: tuple[Tensor, Tensor], keys: Tensor, values: Tensor) -> None:
        """`places`: each token's block, and its slot there."""
        self._key_slots.index_put_(places, keys.unflatten(2, self._key_slots.shape[3:]))
        self._value_slots.index_put_(places, values)

    def read(self, tables: Tensor) -> tuple[Tensor, Tensor]:
        """For rows of blocks: keys and values, each as [row and head, token, size]."""
        blocks, shape = tables.flatten(), tables.shape
        keys = self.keys.index_select(0, blocks).unflatten(0, shape).permute(0, 2, 1, 4, 3, 5)
        values = self.values.index_select(0, blocks).unflatten(0, shape).permute(0, 2, 3, 1, 4)
        rows, size = len(tables) * values.shape[1], values.shape[2]
        return keys.reshape(rows, -1, size), values.reshape(rows, size, -1).mT


class KVCache:
    def __init__(self, geometry: Geometry, blocks: int, swap: int, device: torch.device) -> None:
        layers, heads, size, slots, dtype = self.geometry = geometry
        block = slots * heads * size
        # Zeros, since attention multiplies a block's unused tail by 0, and that must give 0.
        self._memory = torch.zeros(layers, 2, blocks + 1, block, dtype=dtype, device=device)
        self._swap = torch.empty(layers, 2, swap, block, dtype=dtype)
        self.layers = [Pages(memory, geometry) for memory in self._memory]

    def tidy(self, chores: Chores) -> None:
        _move(self._memory, self._swap, chores.swap_out)
        if chores.wipe:
            self._memory[:, :, list(chores.wipe)] = 0
        _move(self._swap, self._memory, chores.swap_in)
        for source, destination in chores.copy_blocks:  # One may be the source of the next.
            self._memory[:, :, destination] = self._memory[:, :, source]


def _move(source: Tensor, destination: Tensor, pairs: Sequence[tuple[int, int]]) -> None:
    if pairs:
        taken, given = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        for layer in range(len(source)):  # So that no copy of a whole sequence is ever held.
            destination[layer][:, given] = source[layer][:, taken].to(destination.device)
