"""Attend to what the KV cache holds. Queries are [token, head, size], and scaled already.

Where the platform has no kernel, this is matmul and softmax on a bounded number of scores.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.logger import init_logger

from .. import platform
from ..step import Prefill
from .kv_cache import KVCache, KVCacheSpec, LayerKVCache
from .ops import aligned, concat, future_mask, upload

logger = init_logger(__name__)

_MAX_SCORES = 1 << 27
_TILE = 512  # Queries at a time. Fewer would waste less on masked scores, but launch more.
_MAX_GATHERED = 1 << 17  # Tokens that decodes read together, padding included.
_TRIAL_BLOCKS, _TRIAL_TOLERANCE = 40, 0.02


def workspace_bytes(spec: KVCacheSpec, max_model_len: int) -> int:
    """What attention may need beyond what a prompt's first chunk does."""
    gathered = 2 * max(max_model_len, _MAX_GATHERED) * spec.token_bytes
    return gathered + 2 * _MAX_SCORES * int(torch.finfo(spec.dtype).bits) // 8


class PrefillAttention:
    def __init__(self, prefill: Prefill, device: torch.device) -> None:
        [self._table] = upload(device, [prefill.block_table])
        self._start = prefill.start

    def __call__(self, queries: Tensor, cache: LayerKVCache) -> Tensor:
        keys, values = cache.read(self._table)
        tokens, heads, size = queries.shape
        rows = max(1, min(_TILE, _MAX_SCORES // (heads * keys.shape[1])))
        mask = future_mask(_TILE, _TILE + platform.MATMUL_ALIGNMENT, queries.device)
        # Heads that share their keys become more rows of one matmul.
        grouped = queries.view(tokens, len(keys), -1, size).transpose(0, 1).contiguous()
        results, end = [], self._start
        for tile in grouped.split(rows, 1):
            begin, end = end, end + tile.shape[1]
            reach = min(aligned(end), keys.shape[1])
            scores = tile.flatten(1, 2) @ keys[:, :reach].mT
            future = mask[: end - begin, None, : reach - begin]
            scores.unflatten(1, tile.shape[1:3])[..., begin:].masked_fill_(future, -torch.inf)
            results.append((scores.softmax(-1) @ values[:, :reach]).view_as(tile).transpose(0, 1))
        return torch.cat(results).view(tokens, heads, size)


class DecodeAttention:
    def __init__(
        self,
        tables: list[Any],
        positions: Any,
        spec: KVCacheSpec,
        device: torch.device,
        use_kernel: bool,
        first: int = 0,
    ) -> None:
        """`positions` is [token, sequence], shortest first. Those before `first` are masked."""
        self._shape = positions.shape
        self._groups: list[tuple[slice, _ByKernel | _ByMatmul]] = []
        lengths = (positions[-1] + 1).tolist()
        reach = platform.PAGED_MAX_CONTEXT if use_kernel and not first else 0
        short = sum(length <= reach for length in lengths)
        for members in _groups(lengths, short):
            blocks = -(-lengths[members.stop - 1] // spec.block_size)
            # Shorter rows are padded with a block of their own, since others' may not be finite.
            table = np.stack([row.take(np.arange(blocks), mode="clip") for row in tables[members]])
            own = positions[:, members]
            if members.stop <= short:
                self._groups.append((members, _ByKernel(table, own, device)))
            else:
                self._groups.append((members, _ByMatmul(table, own, spec, device, first)))

    def __call__(self, queries: Tensor, cache: LayerKVCache) -> Tensor:
        queries = queries.unflatten(0, self._shape)
        results = [attend(queries[:, members], cache) for members, attend in self._groups]
        return concat(results, 1).flatten(0, 1)


def _groups(lengths: list[int], short: int) -> Iterator[slice]:
    """The `short` sequences that the kernel takes; then as many at a time as can be gathered."""
    if short:
        yield slice(0, short)
    begin = short
    for end in range(short + 1, len(lengths) + 1):
        if end == len(lengths) or (end + 1 - begin) * lengths[end] > _MAX_GATHERED:
            yield slice(begin, end)
            begin = end


class _ByMatmul:
    def __init__(
        self, table: Any, positions: Any, spec: KVCacheSpec, device: torch.device, first: int
    ) -> None:
        self._table, last = upload(device, table, positions.T[:, None, :, None, None])
        self._mask = torch.arange(table.shape[1] * spec.block_size, device=device) > last
        if first:
            self._mask[..., :first] = True

    def __call__(self, queries: Tensor, cache: LayerKVCache) -> Tensor:
        keys, values = cache.read(self._table)
        tokens, count, _, size = queries.shape
        grouped = queries.unflatten(2, (len(keys) // count, -1)).permute(1, 2, 0, 3, 4)
        scores = torch.bmm(grouped.reshape(len(keys), -1, size), keys.mT)
        scores.view(*grouped.shape[:-1], -1).masked_fill_(self._mask, -torch.inf)
        result = torch.bmm(scores.softmax(-1), values).view(grouped.shape)
        return result.permute(2, 0, 1, 3, 4).reshape(tokens, count, -1, size)


class _ByKernel:
    """The kernel takes one query a sequence, so each draft counts as a sequence of its own."""

    def __init__(self, table: Any, positions: Any, device: torch.device) -> None:
        tables, lengths = upload(device, np.tile(table, (len(positions), 1)), positions.ravel() + 1)
        self._context = tables.int(), lengths.int(), int(positions.max()) + 1

    def __call__(self, queries: Tensor, cache: LayerKVCache) -> Tensor:
        flat = queries.flatten(0, 1).contiguous()
        result = platform.paged_attention(flat, cache.keys, cache.values, *self._context)
        return result.view(queries.shape)


def paged_kernel_works(spec: KVCacheSpec, num_heads: int, device: torch.device) -> bool:
    """Whether the platform's kernel takes this shape, and gives torch's result on a small cache."""
    if spec.num_kv_heads > platform.PAGED_MAX_KV_HEADS:
        return False
    [cache] = KVCache(spec._replace(num_layers=1), _TRIAL_BLOCKS, 0, device).layers
    seeded = torch.Generator().manual_seed(0)
    queries = torch.empty(2, num_heads, spec.head_size, dtype=spec.dtype, device=device)
    for tensor in (cache.keys, cache.values, queries):
        tensor.copy_(torch.randn(tensor.shape, generator=seeded))
    queries *= 2 * spec.head_size**-0.5
    tables = [np.arange(_TRIAL_BLOCKS), np.arange(_TRIAL_BLOCKS)[::-1]]
    positions = np.array([[spec.block_size, _TRIAL_BLOCKS * spec.block_size - 3]])

    def attend(use_kernel: bool) -> Tensor:
        return DecodeAttention(tables, positions, spec, device, use_kernel)(queries, cache).float()

    expected = attend(use_kernel=False)
    try:
        error = (attend(use_kernel=True) - expected).abs().max().item()
    except Exception as failure:  # Whatever the vendor's library raises.
        logger.warning("The paged attention kernel fails (%s). Decoding in torch.", failure)
        return False
    if not error <= _TRIAL_TOLERANCE:
        logger.warning("The paged attention kernel is off by %.3g. Decoding in torch.", error)
        return False
    logger.info("The paged attention kernel agrees with torch, and is used for decoding.")
    return True
