"""Attention over the whole context, with normed queries and keys and a gated output."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_tp_group

from .batch import Batch, Places
from .checkpoint import Weights
from .pages import KVCache
from .tensors import joined, length


class FullAttention:
    def __init__(self, config: Any, weights: Weights, index: int) -> None:
        self._index = index  # Among the KV cache's layers.
        hidden, size = config.hidden_size, config.head_dim
        width = config.num_attention_heads * size

        def key_heads(name: str) -> Tensor:
            """With fewer heads than ranks, neighbouring ranks hold the same one."""
            group, heads = get_tp_group(), config.num_key_value_heads
            shares = min(heads, group.world_size)
            whole = weights.stored(name, heads * size, hidden)
            return whole.chunk(shares)[group.rank_in_group * shares // group.world_size]

        both = weights.rows("q_proj.weight", 2 * width, hidden).view(-1, 2, size, hidden)
        q, gate = (part.flatten(0, 1) for part in both.unbind(1))
        k, v = key_heads("k_proj.weight"), key_heads("v_proj.weight")
        self._project = weights.load(q, k, v, gate).T
        self._out = weights.load(weights.columns("o_proj.weight", hidden, width)).T
        self._size, self._heads, self._key_heads = size, len(q) // size, len(k) // size
        # A unit vector times the root of its size is RMS-normed. For queries, that root and the
        # scores' usual divisor cancel.
        self._scale = weights.load(
            weights.scale("q_norm.weight", size).expand(self._heads, -1),
            weights.scale("k_norm.weight", size).expand(self._key_heads, -1) * size**0.5,
            dtype=torch.float32,
        )
        self._epsilon = config.rms_norm_eps * size

    def __call__(self, x: Tensor, batch: Batch) -> Tensor:
        queries, gate = self.remember(x, batch.places, batch.cache)
        pages = batch.cache.layers[self._index]
        seen = joined([attend(queries[rows], pages) for rows, attend in batch.stretches])
        return torch.mm((seen * gate.sigmoid()).flatten(1), self._out)

    def remember(self, x: Tensor, places: Places, cache: KVCache) -> tuple[Tensor, Tensor]:
        """Put the tokens' keys and values in the cache. Returns their queries and gates."""
        heads, key_heads = self._heads, self._key_heads
        projected = torch.mm(x, self._project).view(x.shape[0], -1, self._size)
        both, values, gate = projected.split_with_sizes([heads + key_heads, key_heads, heads], 1)
        normed = (both / length(both, self._epsilon)).mul_(self._scale)
        places.rotate(normed)
        queries, keys = normed.to(x.dtype).split_with_sizes([heads, key_heads], 1)
        cache.layers[self._index].write(places.in_cache, keys, values)
        return queries, gate
