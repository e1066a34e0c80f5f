"""The KV cache, in the layout of vLLM's paged attention."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..step import CacheOps

NULL_BLOCK = -1  # A block beyond the scheduler's, for writes that must not land.


class KVCacheSpec(NamedTuple):
    num_layers: int
    num_kv_heads: int  # On this rank.
    head_size: int
    block_size: int
    dtype: torch.dtype

    @property
    def token_bytes(self) -> int:
        """What one token takes in one layer."""
        return 2 * self.num_kv_heads * self.head_size * int(torch.finfo(self.dtype).bits) // 8

    @property
    def block_bytes(self) -> int:
        return self.num_layers * self.block_size * self.token_bytes


class LayerKVCache:
    """Keys are [block, head, size / x, offset, x], and values [block, head, size, offset]."""

    def __init__(self, memory: Tensor, spec: KVCacheSpec) -> None:
        _, heads, size, block_size, _ = spec
        x = 16 // memory.element_size()
        self.keys = memory[0].view(-1, heads, size // x, block_size, x)
        self.values = memory[1].view(-1, heads, size, block_size)
        self._token_keys, self._token_values = self.keys.movedim(3, 1), self.values.movedim(3, 1)

    def write(self, slot_mapping: tuple[Tensor, Tensor], keys: Tensor, values: Tensor) -> None:
        """`slot_mapping` holds each token's block, and its offset there."""
        self._token_keys.index_put_(slot_mapping, keys.unflatten(2, self._token_keys.shape[3:]))
        self._token_values.index_put_(slot_mapping, values)

    def read(self, tables: Tensor) -> tuple[Tensor, Tensor]:
        """Gather the keys and values of block tables, each as [table and head, token, size]."""
        blocks, shape = tables.flatten(), tables.shape
        keys = self.keys.index_select(0, blocks).unflatten(0, shape).permute(0, 2, 1, 4, 3, 5)
        values = self.values.index_select(0, blocks).unflatten(0, shape).permute(0, 2, 3, 1, 4)
        rows, size = len(tables) * values.shape[1], values.shape[2]
        return keys.reshape(rows, -1, size), values.reshape(rows, size, -1).mT


class KVCache:
    def __init__(self, spec: KVCacheSpec, gpu_blocks: int, cpu_blocks: int, device: torch.device):
        layers, heads, size, block_size, dtype = self.spec = spec
        block = block_size * heads * size
        # Zeros, since attention multiplies a block's unused tail by 0, and that must give 0.
        self._gpu = torch.zeros(layers, 2, gpu_blocks + 1, block, dtype=dtype, device=device)
        self._cpu = torch.empty(layers, 2, cpu_blocks, block, dtype=dtype)
        self.layers = [LayerKVCache(memory, spec) for memory in self._gpu]

    def apply(self, ops: CacheOps) -> None:
        _swap(self._gpu, self._cpu, ops.blocks_to_swap_out)
        if ops.blocks_to_zero:
            self._gpu[:, :, ops.blocks_to_zero] = 0
        _swap(self._cpu, self._gpu, ops.blocks_to_swap_in)
        for source, destination in ops.blocks_to_copy:  # A copy may be the next one's source.
            self._gpu[:, :, destination] = self._gpu[:, :, source]


def _swap(source: Tensor, destination: Tensor, pairs: list[tuple[int, int]]) -> None:
    if pairs:
        taken, given = [pair[0] for pair in pairs], [pair[1] for pair in pairs]
        for layer in range(len(source)):  # By layer, so as never to copy a whole sequence.
            destination[layer][:, given] = source[layer][:, taken].to(destination.device)
