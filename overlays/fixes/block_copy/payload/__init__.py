"""Move blocks of the KV cache. Each row of `pairs` is a source and a destination."""

from __future__ import annotations

from torch import Tensor


def copy_in_torch(key_caches: list[Tensor], value_caches: list[Tensor], pairs: Tensor) -> None:
    for source, destination in pairs.tolist():  # In order: one may be the source of the next.
        for cache in (*key_caches, *value_caches):
            cache[destination] = cache[source]


def swap_in_torch(source: Tensor, destination: Tensor, pairs: Tensor) -> None:
    blocks = source.index_select(0, pairs[:, 0].to(source.device))
    destination.index_copy_(0, pairs[:, 1].to(destination.device), blocks.to(destination.device))
