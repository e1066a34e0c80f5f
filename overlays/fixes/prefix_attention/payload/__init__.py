"""Attention of a prompt's new tokens to the paged cache and to each other, in plain torch."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

# Scores are made a tile at a time, so their memory doesn't grow with the prompt.
_QUERIES, _KEYS = 1024, 2048
_Tiles = Iterator[tuple[int, Tensor, Tensor]]  # A position; keys and values as [head, token, size].


def context_attention_fwd(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    output: Tensor,
    kv_cache_dtype: str,
    key_cache: Tensor,
    value_cache: Tensor,
    block_tables: Tensor,
    starts: Tensor,
    lengths: Tensor,
    context_lengths: Tensor,
    max_query_length: int,
    k_scale: float = 1.0,
    v_scale: float = 1.0,
    alibi_slopes: Tensor | None = None,
    sliding_window: int | None = None,
) -> None:
    """Fill `output`. Like the queries, keys and values, it is [token, head, size].

    The tree passes what its Triton kernel takes. The longest query and the scales aren't needed.
    """
    if kv_cache_dtype != "auto":
        raise NotImplementedError(f"--kv-cache-dtype {kv_cache_dtype} with a cached prefix")
    first_rows = starts.tolist()
    for index, (length, cached) in enumerate(zip(lengths.tolist(), context_lengths.tolist())):
        new = slice(first_rows[index], first_rows[index] + length - cached)
        tiles = [
            _Queries(rows, cached + number * _QUERIES, key.shape[1], alibi_slopes, sliding_window)
            for number, rows in enumerate(query[new].split(_QUERIES))
        ]
        earlier = _cached(key_cache, value_cache, block_tables[index], cached)
        for position, keys, values in itertools.chain(
            earlier, _fresh(key[new], value[new], cached)
        ):
            for tile in tiles:
                tile.attend(position, keys, values)
        output[new] = torch.cat([tile.result() for tile in tiles])


def _cached(key_cache: Tensor, value_cache: Tensor, table: Tensor, length: int) -> _Tiles:
    """Keys are cached as [block, head, size / x, slot, x], values as [block, head, size, slot]."""
    block_size = value_cache.shape[-1]
    step = max(_KEYS // block_size, 1) * block_size
    for position in range(0, length, step):
        count = min(step, length - position)
        blocks = table[position // block_size : -(-(position + count) // block_size)].long()
        keys = key_cache[blocks].permute(1, 0, 3, 2, 4).flatten(3).flatten(1, 2)
        values = value_cache[blocks].permute(1, 0, 3, 2).flatten(1, 2)
        yield position, keys[:, :count].float(), values[:, :count].float()


def _fresh(key: Tensor, value: Tensor, position: int) -> _Tiles:
    for row in range(0, len(key), _KEYS):
        keys, values = (part[row : row + _KEYS].transpose(0, 1).float() for part in (key, value))
        yield position + row, keys, values


class _Queries:
    """A tile of queries, with a softmax that is kept up to date as tiles of keys go by."""

    def __init__(
        self, rows: Tensor, position: int, kv_heads: int, slopes: Tensor | None, window: int | None
    ) -> None:
        self._count, self._heads, size = rows.shape
        self._position = position
        self._slopes = slopes
        self._window = window
        # Heads that share a key head are stacked, so that the keys need not be repeated.
        self._rows = rows.transpose(0, 1).reshape(kv_heads, -1, size).float() * size**-0.5
        self._sum = torch.zeros_like(self._rows)
        self._weight = torch.zeros_like(self._rows[..., :1])
        self._peak = torch.full_like(self._weight, torch.finfo(torch.float32).min)

    def attend(self, position: int, keys: Tensor, values: Tensor) -> None:
        if position >= self._position + self._count:
            return
        scores = self._rows @ keys.transpose(1, 2)
        overlaps = position + keys.shape[1] > self._position
        if overlaps or self._window or self._slopes is not None:
            self._weigh_by_age(scores.view(self._heads, self._count, -1), position)
        peak = torch.maximum(self._peak, scores.amax(-1, keepdim=True))
        weights, fading = scores.sub_(peak).exp_(), (self._peak - peak).exp_()
        self._sum = self._sum * fading + weights @ values
        self._weight = self._weight * fading + weights.sum(-1, keepdim=True)
        self._peak = peak

    def result(self) -> Tensor:
        return (self._sum / self._weight).view(self._heads, self._count, -1).transpose(0, 1)

    def _weigh_by_age(self, scores: Tensor, position: int) -> None:
        queries = torch.arange(self._count, device=scores.device) + self._position
        age = queries[:, None] - (torch.arange(scores.shape[-1], device=scores.device) + position)
        if self._slopes is not None:
            scores -= self._slopes.to(scores.device)[:, None, None] * age
        unseen = (age < 0) | (age >= self._window) if self._window else age < 0
        scores.masked_fill_(unseen, float("-inf"))
