"""The vendor's kernels, called as its vLLM calls them, each beside its meaning in plain torch."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .inputs import HALF, Inputs, Operation

HIDDEN, HEADS, HEAD, ROTARY, BLOCK = 2048, 4, 256, 64, 16
EPSILON, SCALE = 1e-6, HEAD**-0.5
_LENGTHS = 1000, 37


def vendor() -> Any:
    """Imported on use: an image without it still has cards to check."""
    return importlib.import_module("ixformer.functions")


def _linear(x: Inputs) -> list[Tensor]:
    weight = x(512, HIDDEN)
    return [vendor().linear(x(rows, HIDDEN), weight) for rows in (1, 8, 33)]


def _plain_linear(x: Inputs) -> list[Tensor]:
    weight = x(512, HIDDEN)
    return [x(rows, HIDDEN) @ weight.T for rows in (1, 8, 33)]


def _silu_and_mul(x: Inputs) -> Tensor:
    gate_up = x(33, 256)
    out = gate_up.new_empty(33, 128)
    vendor().silu_and_mul(gate_up, out)
    return out


def _plain_silu_and_mul(x: Inputs) -> Tensor:
    gate, up = x(33, 256).chunk(2, -1)
    return F.silu(gate) * up


def _normed(rows: Tensor, weight: Tensor) -> Tensor:
    return rows * (rows.square().mean(-1, keepdim=True) + EPSILON).rsqrt() * weight


def _rms_norm(x: Inputs) -> list[Tensor]:
    results = []
    for size in (HIDDEN, HEAD, 128):
        rows, weight = x(33, size), x(size)
        results.append(torch.empty_like(rows))
        vendor().rms_norm(rows, weight, results[-1], EPSILON)
    return results


def _plain_rms_norm(x: Inputs) -> list[Tensor]:
    return [_normed(x(33, size), x(size)) for size in (HIDDEN, HEAD, 128)]


def _fused_add_rms_norm(x: Inputs) -> tuple[Tensor, Tensor]:
    rows, residual = x(33, HIDDEN), x(33, HIDDEN)
    vendor().fused_add_rms_norm(rows, residual, x(HIDDEN), EPSILON)
    return rows, residual


def _plain_fused_add_rms_norm(x: Inputs) -> tuple[Tensor, Tensor]:
    residual = x(33, HIDDEN) + x(33, HIDDEN)
    return _normed(residual, x(HIDDEN)), residual


def _rotary_inputs(x: Inputs) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    angles = torch.arange(512.0)[:, None] * 1e4 ** -torch.linspace(0, 1, ROTARY // 2)
    table = x.of(torch.cat([angles.cos(), angles.sin()], -1))
    return x.ids(512, 33), x(33, HEADS * HEAD), x(33, HEAD), table


def _rotary(x: Inputs) -> tuple[Tensor, Tensor]:
    positions, query, key, table = _rotary_inputs(x)
    vendor().vllm_rotary_embedding_neox(positions, query, key, HEAD, table, True)
    return query, key


def _plain_rotary(x: Inputs) -> list[Tensor]:
    positions, query, key, table = _rotary_inputs(x)
    cos, sin = table[positions, None].chunk(2, -1)
    sizes = ROTARY // 2, ROTARY // 2, HEAD - ROTARY
    parts = (heads.view(33, -1, HEAD).split(sizes, -1) for heads in (query, key))
    return [
        torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1).flatten(1)
        for a, b, rest in parts
    ]


def paged(keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """The vendor's cache for one KV head, from [slot, size]."""
    key_cache = keys.view(-1, 1, BLOCK, HEAD // 8, 8).transpose(2, 3)
    return key_cache.contiguous(), values.view(-1, 1, BLOCK, HEAD).mT.contiguous()


def _reshape_and_cache(x: Inputs) -> tuple[Tensor, Tensor]:
    caches, slots = paged(x(128, HEAD), x(128, HEAD)), x.ids(128, 33)
    vendor().vllm_cache_ops_reshape_and_cache(x(33, 1, HEAD), x(33, 1, HEAD), *caches, slots)
    return caches


def _plain_reshape_and_cache(x: Inputs) -> tuple[Tensor, Tensor]:
    keys, values, slots = x(128, HEAD), x(128, HEAD), x.ids(128, 33)
    keys[slots], values[slots] = x(33, HEAD), x(33, HEAD)
    return paged(keys, values)


def paged_attention(
    query: Tensor, caches: tuple[Tensor, Tensor], tables: Tensor, lengths: tuple[int, ...]
) -> Any:
    """The kernel's call, with its arguments in place."""
    out, kernel = torch.empty_like(query), vendor().vllm_single_query_cached_kv_attention
    kv_heads = torch.zeros(HEADS, dtype=torch.int32, device=query.device)
    extent = tables.int(), torch.tensor(lengths, dtype=torch.int32, device=query.device)

    def attend() -> Tensor:
        kernel(out, query, *caches, kv_heads, SCALE, *extent, BLOCK, max(lengths), None)
        return out

    return attend


def _paged_attention(x: Inputs) -> Tensor:
    query, caches = x(2, HEADS, HEAD), paged(x(2048, HEAD), x(2048, HEAD))
    return paged_attention(query, caches, x.ids(128, 2, 64), _LENGTHS)()


def _plain_paged_attention(x: Inputs) -> Tensor:
    queries, keys, values = x(2, HEADS, HEAD), x(2048, HEAD), x(2048, HEAD)
    tables = (x.ids(128, 2, 64)[..., None] * BLOCK + torch.arange(BLOCK)).flatten(1)
    contexts = [table[:length] for table, length in zip(tables, _LENGTHS)]
    weights = [(q @ keys[slots].T * SCALE).softmax(-1) for q, slots in zip(queries, contexts)]
    return torch.stack([own @ values[slots] for own, slots in zip(weights, contexts)])


def _flash_inputs(x: Inputs) -> tuple[Tensor, Tensor, Tensor]:
    """A prompt's later chunk: the queries are the last 100 of 300 tokens."""
    return x(1, 100, HEADS, HEAD), x(1, 300, 1, HEAD), x(1, 300, 1, HEAD)


def _flash_attention(x: Inputs) -> Tensor:
    return vendor().flash_attn_func(*_flash_inputs(x), 0.0, SCALE, True)


def _plain_flash_attention(x: Inputs) -> Tensor:
    query, key, value = (part.transpose(1, 2) for part in _flash_inputs(x))
    future = torch.full((100, 300), -torch.inf).triu(201)
    return ((query @ key.mT * SCALE + future).softmax(-1) @ value).transpose(1, 2)


# The least known comes last, in case it takes the card with it.
KERNELS = tuple(
    Operation(f"ixformer's {name}", HALF, kernel, plain, optional=True)
    for name, kernel, plain in (
        ("linear", _linear, _plain_linear),
        ("silu_and_mul", _silu_and_mul, _plain_silu_and_mul),
        ("rms_norm", _rms_norm, _plain_rms_norm),
        ("fused_add_rms_norm", _fused_add_rms_norm, _plain_fused_add_rms_norm),
        ("rotary embedding", _rotary, _plain_rotary),
        ("reshape_and_cache", _reshape_and_cache, _plain_reshape_and_cache),
        ("paged attention", _paged_attention, _plain_paged_attention),
        ("flash_attn_func", _flash_attention, _plain_flash_attention),
    )
)
