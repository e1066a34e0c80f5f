"""Attend to what the KV cache holds. Queries are [token, head, size], and scaled already.

The card's prefill attention fails above head size 128, so this is matmul and softmax, on a
bounded number of scores at a time.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.attention.ops.paged_attn import PagedAttention

from .pages import Geometry, Pages
from .tensors import upload

KERNEL_REACH = 32768  # The card's decoding kernel is trusted up to this many tokens.
_SCORES = 1 << 27
_ROWS = 512  # Of a prompt at a time. Fewer would waste less on the future, but launch more.
_GATHERED = 1 << 17  # Tokens that decodes read together, padding included.


def workspace(geometry: Geometry, longest: int) -> int:
    """The bytes that attention may need beyond what a prompt's first chunk does."""
    gathered = 2 * max(longest, _GATHERED) * geometry.token_bytes
    return gathered + 2 * _SCORES * int(torch.finfo(geometry.dtype).bits) // 8


class PromptLookback:
    def __init__(self, blocks: Any, start: int, device: torch.device) -> None:
        [self._table] = upload(device, [blocks])
        self._start = start

    def __call__(self, queries: Tensor, pages: Pages) -> Tensor:
        keys, values = pages.read(self._table)
        tokens, heads, size = queries.shape
        rows = max(1, min(_ROWS, _SCORES // (heads * keys.shape[1])))
        # Heads that share their keys become more rows of one matmul.
        grouped = queries.view(tokens, len(keys), -1, size).transpose(0, 1).contiguous()
        results, end = [], self._start
        for tile in grouped.split(rows, 1):
            begin, end = end, end + tile.shape[1]
            reach = min(end + -end % 8, keys.shape[1])  # fp16 matmul wants multiples of 8.
            scores = tile.flatten(1, 2) @ keys[:, :reach].mT
            future = _future(queries.device)[: end - begin, None, : reach - begin]
            scores.unflatten(1, tile.shape[1:3])[..., begin:].masked_fill_(future, -torch.inf)
            results.append((scores.softmax(-1) @ values[:, :reach]).view_as(tile).transpose(0, 1))
        return torch.cat(results).view(tokens, heads, size)


class DecodeLookback:
    """For `positions` of [token, sequence], with the shortest sequence first."""

    def __init__(
        self,
        tables: list[Any],
        positions: Any,
        geometry: Geometry,
        device: torch.device,
        *,
        use_kernel: bool,
        first: int = 0,
    ) -> None:
        """Positions before `first` are hidden, which the kernel can't do."""
        self._shape = positions.shape
        self._groups: list[tuple[slice, _ByKernel | _ByMatmul]] = []
        lengths = (positions[-1] + 1).tolist()
        short = sum(n <= KERNEL_REACH for n in lengths) if use_kernel and not first else 0
        for members in _groups(lengths, short):
            blocks = -(-lengths[members.stop - 1] // geometry.block_size)
            # Shorter rows are padded with a block of their own, since others' may not be finite.
            table = np.stack([row.take(np.arange(blocks), mode="clip") for row in tables[members]])
            own = positions[:, members]
            self._groups.append(
                (members, _ByKernel(table, own, device))
                if members.stop <= short
                else (members, _ByMatmul(table, own, geometry, device, first))
            )

    def __call__(self, queries: Tensor, pages: Pages) -> Tensor:
        queries = queries.unflatten(0, self._shape)
        results = [attend(queries[:, members], pages) for members, attend in self._groups]
        return (results[0] if len(results) == 1 else torch.cat(results, 1)).flatten(0, 1)


def _groups(lengths: list[int], short: int) -> Iterator[slice]:
    if short:
        yield slice(0, short)
    begin = short
    for end in range(short + 1, len(lengths) + 1):
        if end == len(lengths) or (end + 1 - begin) * lengths[end] > _GATHERED:
            yield slice(begin, end)
            begin = end


class _ByMatmul:
    def __init__(
        self, table: Any, positions: Any, geometry: Geometry, device: torch.device, first: int
    ) -> None:
        self._table, last = upload(device, table, positions.T[:, None, :, None, None])
        self._hidden = torch.arange(table.shape[1] * geometry.block_size, device=device) > last
        if first:
            self._hidden[..., :first] = True

    def __call__(self, queries: Tensor, pages: Pages) -> Tensor:
        keys, values = pages.read(self._table)
        tokens, count, _, size = queries.shape
        grouped = queries.unflatten(2, (len(keys) // count, -1)).permute(1, 2, 0, 3, 4)
        scores = torch.bmm(grouped.reshape(len(keys), -1, size), keys.mT)
        scores.view(*grouped.shape[:-1], -1).masked_fill_(self._hidden, -torch.inf)
        result = torch.bmm(scores.softmax(-1), values).view(grouped.shape)
        return result.permute(2, 0, 1, 3, 4).reshape(tokens, count, -1, size)


class _ByKernel:
    """The kernel takes one query a sequence, so each draft counts as a sequence of its own."""

    def __init__(self, table: Any, positions: Any, device: torch.device) -> None:
        tables, lengths = upload(device, np.tile(table, (len(positions), 1)), positions.ravel() + 1)
        self._reach = tables.int(), lengths.int(), int(positions.max()) + 1

    def __call__(self, queries: Tensor, pages: Pages) -> Tensor:
        flat = queries.flatten(0, 1).contiguous()
        heads = _one_key_head(flat.shape[1], flat.device)  # Where upstream takes their number.
        result = PagedAttention.forward_decode(
            flat, pages.keys, pages.values, *self._reach, "auto", heads, 1.0, None, 1.0, 1.0
        )
        return result.view(queries.shape)


@functools.cache
def _future(device: torch.device) -> Tensor:
    return torch.ones(_ROWS, _ROWS + 8, dtype=torch.bool).triu(1).to(device)


@functools.cache
def _one_key_head(heads: int, device: torch.device) -> Tensor:
    return torch.zeros(heads, dtype=torch.int32, device=device)
