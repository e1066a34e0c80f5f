"""The full-attention layer, with normed queries and keys and a gated output."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from vllm.distributed import get_tp_group

from .forward_batch import ForwardBatch, Positions
from .linear import Linear
from .ops import concat, l2_norm
from .weights import Weights


class Attention:
    def __init__(self, config: Any, weights: Weights, kv_layer: int) -> None:
        self._kv_layer = kv_layer
        hidden, size = config.hidden_size, config.head_dim
        width = config.num_attention_heads * size

        def kv_shard(name: str) -> Tensor:
            """With fewer KV heads than ranks, neighbouring ranks hold the same one."""
            group, heads = get_tp_group(), config.num_key_value_heads
            shards = min(heads, group.world_size)
            whole = weights.whole(name, heads * size, hidden)
            return whole.chunk(shards)[group.rank_in_group * shards // group.world_size]

        q_gate = weights.rows("q_proj.weight", 2 * width, hidden).view(-1, 2, size, hidden)
        q, gate = (part.flatten(0, 1) for part in q_gate.unbind(1))
        k, v = kv_shard("k_proj.weight"), kv_shard("v_proj.weight")
        self._qkv_proj = Linear(weights.load(q, k, v, gate))
        self._o_proj = Linear(weights.load(weights.columns("o_proj.weight", hidden, width)))
        self._size, self._heads, self._kv_heads = size, len(q) // size, len(k) // size
        # A unit vector times the root of its size is RMS-normed. For queries, that root and the
        # scores' usual divisor cancel.
        self._scale = weights.load(
            weights.norm_weight("q_norm.weight", size).expand(self._heads, -1),
            weights.norm_weight("k_norm.weight", size).expand(self._kv_heads, -1) * size**0.5,
            dtype=torch.float32,
        )
        self._epsilon = config.rms_norm_eps * size

    def __call__(self, x: Tensor, batch: ForwardBatch) -> Tensor:
        queries, gate = self.write_kv(x, batch.positions)
        cache = batch.caches.kv_cache.layers[self._kv_layer]
        output = concat([attend(queries[rows], cache) for rows, attend in batch.backends])
        return self._o_proj((output * gate.sigmoid()).flatten(1))

    def write_kv(self, x: Tensor, positions: Positions) -> tuple[Tensor, Tensor]:
        """Put the tokens' keys and values in the cache, and return their queries and gates."""
        heads, kv_heads = self._heads, self._kv_heads
        projected = self._qkv_proj(x).view(x.shape[0], -1, self._size)
        qk, values, gate = projected.split_with_sizes([heads + kv_heads, kv_heads, heads], 1)
        normed = (qk / l2_norm(qk, self._epsilon)).mul_(self._scale)
        positions.rotate(normed)
        queries, keys = normed.to(x.dtype).split_with_sizes([heads, kv_heads], 1)
        positions.kv_cache.layers[self._kv_layer].write(positions.slot_mapping, keys, values)
        return queries, gate
