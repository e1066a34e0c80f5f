"""The KV cache of all layers, on the card and in swap space."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from ..platform import PagedCache
from ..step import CacheOps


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


class KVCache:
    def __init__(self, spec: KVCacheSpec, gpu_blocks: int, cpu_blocks: int, device: torch.device):
        layers, heads, size, block_size, dtype = self.spec = spec
        block = heads, block_size * size
        self.null_block = gpu_blocks  # Beyond the scheduler's, for writes that must not land.
        # Zeros, since attention multiplies a block's unused tail by 0, and that must give 0.
        self._gpu = torch.zeros(layers, 2, gpu_blocks + 1, *block, dtype=dtype, device=device)
        self._cpu = torch.empty(layers, 2, cpu_blocks, *block, dtype=dtype)
        self.layers = [PagedCache(memory, size) for memory in self._gpu]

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
