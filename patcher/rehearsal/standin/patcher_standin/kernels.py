"""ixformer's kernels in plain torch. They compute in fp32 and, unlike the real ones, accept it."""

from __future__ import annotations

import functools
from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

IXFORMER: dict[str, Callable[..., Any]] = {}
_QUERY_ROWS = 512  # Query rows at a time, so that a long prompt's scores stay small.


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    IXFORMER[function.__name__] = function
    return function


@functools.cache
def _number(value: float, device: torch.device) -> Tensor:
    return torch.tensor(value, dtype=torch.float32, device=device)


@_kernel
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.dtype == torch.bfloat16:
        raise RuntimeError("ixformer's matmul is reported to want fp16")
    return functional.linear(x, weight, bias)


@_kernel
def silu_and_mul(x: Tensor, out: Tensor) -> None:
    gate, up = x.float().chunk(2, dim=-1)
    out.copy_(functional.silu(gate) * up)


@_kernel
def rms_norm(x: Tensor, weight: Tensor, out: Tensor, epsilon: float) -> None:
    # Use few operations: the real kernel is one launch, and benchmarks pay for each.
    size = x.shape[-1]
    norm = torch.linalg.vector_norm(x, dim=-1, keepdim=True, dtype=torch.float32)
    norm.hypot_(_number((epsilon * size) ** 0.5, x.device))
    torch.mul(torch.addcdiv(_number(0, x.device), x, norm, value=size**0.5), weight, out=out)


@_kernel
def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> None:
    residual.add_(x)
    rms_norm(residual, weight, x, epsilon)


@_kernel
def vllm_rotary_embedding_neox(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, table: Tensor, is_neox: bool
) -> None:
    cos, sin = table[positions.flatten()].float().unsqueeze(1).chunk(2, dim=-1)
    half = cos.shape[-1]
    if is_neox:
        first, second = slice(0, half), slice(half, 2 * half)
    else:
        first, second = slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    for tensor in (query, key):
        heads = tensor.view(len(cos), -1, head_size)
        a, b = heads[..., first].float(), heads[..., second].float()
        heads[..., first], heads[..., second] = a * cos - b * sin, b * cos + a * sin


# Keys are cached as [block, head, size / x, slot, x], and values as [block, head, size, slot].


@_kernel
def vllm_cache_ops_reshape_and_cache(
    key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor
) -> None:
    _, heads, groups, block_size, x = key_cache.shape
    used = slots >= 0  # Padding has a negative slot.
    block, offset = slots[used].long() // block_size, slots[used].long() % block_size
    key_cache[block, :, :, offset] = key[used].reshape(-1, heads, groups, x)
    value_cache[block, :, :, offset] = value[used]


@_kernel
def vllm_single_query_cached_kv_attention(
    out: Tensor,
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    head_mapping: Tensor,
    scale: float,
    block_tables: Tensor,
    lengths: Tensor,
    block_size: int,
    max_length: int,
    alibi_slopes: Tensor | None = None,
) -> None:
    if alibi_slopes is not None:
        raise NotImplementedError("the stand-in kernels have no ALiBi")
    if query.shape[-1] > 128 and (max_length > 32768 or key_cache.shape[1] > 1):
        raise RuntimeError(
            "above head size 128, ixformer's paged attention is trusted only up to 32,768 tokens "
            "and with one KV head a rank"
        )
    kv_head = head_mapping.long()
    for row, length in enumerate(lengths.tolist()):
        blocks = block_tables[row, : -(-length // block_size)].long()
        keys = key_cache[blocks].permute(1, 0, 3, 2, 4).flatten(3).flatten(1, 2)
        values = value_cache[blocks].permute(1, 0, 3, 2).flatten(1, 2)
        scores = keys[kv_head, :length].float() @ query[row].float().unsqueeze(-1) * scale
        out[row] = (scores.softmax(1).mT @ values[kv_head, :length].float()).squeeze(1)


class BlockDiagonalMask:
    """Sequences packed end to end, each of which attends only to itself."""

    is_causal = False

    def __init__(self, queries: list[int], keys: list[int], window: int | None = None) -> None:
        self.queries, self.keys, self.window = queries, keys, window

    @classmethod
    def from_seqlens(
        cls, q_seqlen: list[int], kv_seqlen: list[int] | None = None
    ) -> BlockDiagonalMask:
        return cls(q_seqlen, kv_seqlen or q_seqlen)

    def make_local_attention(self, window: int) -> BlockDiagonalMask:
        return type(self)(self.queries, self.keys, window)


class BlockDiagonalCausalMask(BlockDiagonalMask):
    is_causal = True


class AlibiMask:
    def __init__(self, bias: Tensor) -> None:
        raise NotImplementedError("the stand-in kernels have no ALiBi")


def prefill_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_bias: BlockDiagonalMask,
    p: float = 0.0,
    scale: float | None = None,
    op: Any = None,
) -> Tensor:
    """Tensors are [1, token, head, size], and there may be fewer heads of keys than of queries."""
    if query.shape[-1] > 128:
        raise RuntimeError("ixformer's prefill attention is reported to fail above head size 128")
    group, scale = query.shape[2] // key.shape[2], scale or query.shape[-1] ** -0.5

    def split(tensor: Tensor, lengths: list[int], repeats: int) -> Any:
        return tensor[0].float().repeat_interleave(repeats, 1).transpose(0, 1).split(lengths, 1)

    results = []
    queries = split(query, attn_bias.queries, 1)
    keys, values = (split(tensor, attn_bias.keys, group) for tensor in (key, value))
    for index, sequence in enumerate(queries):
        for start in range(0, sequence.shape[1], _QUERY_ROWS):
            rows = sequence[:, start : start + _QUERY_ROWS]
            end = start + rows.shape[1] if attn_bias.is_causal else None
            scores = rows @ keys[index][:, :end].mT * scale
            if attn_bias.is_causal:
                position = torch.arange(end, device=query.device)
                age = position[start:, None] - position
                scores.masked_fill_((age < 0) | (age >= (attn_bias.window or end)), -torch.inf)
            results.append(scores.softmax(-1) @ values[index][:, :end])
    return torch.cat(results, 1).transpose(0, 1).to(query.dtype).contiguous().unsqueeze(0)
