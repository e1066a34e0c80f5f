"""ixformer's kernels in plain torch. They refuse what the real ones are reported to refuse."""

from __future__ import annotations

from typing import Any, Callable

import torch
from torch import Tensor
from torch.nn import functional

IXFORMER: dict[str, Callable[..., Any]] = {}
_REFUSED = [torch.float32]
_QUERY_ROWS = 512  # Query rows at a time, so that a long prompt's scores stay small.


def _kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    IXFORMER[function.__name__] = function
    return function


def note_dtype(worker: Any) -> None:
    """A rehearsal on a CPU runs in fp32, which then stands for the card's fp16."""
    initialise = worker.Worker.init_device

    def init_device(self: Any) -> None:
        _REFUSED[:] = {torch.float32} - {self.model_config.dtype}
        initialise(self)

    worker.Worker.init_device = init_device


def _refuse_fp32(*tensors: Tensor) -> None:
    if any(tensor.dtype in _REFUSED for tensor in tensors):
        raise RuntimeError("ixformer's RMS norm is reported to refuse fp32")


def _refuse_strided(*tensors: Tensor) -> None:
    if not all(tensor.is_contiguous() for tensor in tensors):
        raise RuntimeError("the card's kernels take only contiguous tensors")


def _refuse_strided_rows(*tensors: Tensor) -> None:
    """The tree's own attention passes slices of one projection, so there may be gaps in between."""
    _refuse_strided(*(tensor[:1] for tensor in tensors))


@_kernel
def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if x.dtype == torch.bfloat16:
        raise RuntimeError("ixformer's matmul is reported to want fp16")
    _refuse_strided(x, weight)
    return functional.linear(x, weight, bias)


@_kernel
def silu_and_mul(x: Tensor, out: Tensor) -> None:
    _refuse_strided(x, out)
    gate, up = x.float().chunk(2, dim=-1)
    out.copy_(functional.silu(gate) * up)


@_kernel
def rms_norm(x: Tensor, weight: Tensor, out: Tensor, epsilon: float) -> None:
    _refuse_fp32(x, weight)
    _refuse_strided(x, weight, out)
    exact = x.float()
    out.copy_(exact * (exact.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight)


@_kernel
def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> None:
    _refuse_fp32(x, residual, weight)
    _refuse_strided(x, residual, weight)
    residual.add_(x)
    rms_norm(residual, weight, x, epsilon)


@_kernel
def vllm_rotary_embedding_neox(
    positions: Tensor, query: Tensor, key: Tensor, head_size: int, table: Tensor, is_neox: bool
) -> None:
    _refuse_strided_rows(query, key)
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
    _refuse_strided_rows(key, value)
    _refuse_strided(key_cache, value_cache, slots)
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
    _refuse_strided_rows(query)
    _refuse_strided(out, key_cache, value_cache, block_tables, lengths)
    kv_head = head_mapping.long()
    for row, length in enumerate(lengths.tolist()):
        blocks = block_tables[row, : -(-length // block_size)].long()
        keys = key_cache[blocks].permute(1, 0, 3, 2, 4).flatten(3).flatten(1, 2)
        values = value_cache[blocks].permute(1, 0, 3, 2).flatten(1, 2)
        scores = keys[kv_head, :length].float() @ query[row].float().unsqueeze(-1) * scale
        out[row] = (scores.softmax(1).mT @ values[kv_head, :length].float()).squeeze(1)


@_kernel
def flash_attn_func(
    q: Tensor, k: Tensor, v: Tensor, dropout_p: float, softmax_scale: float, causal: bool
) -> Tensor:
    """Tensors are [1, token, head, size]. As in FlashAttention 2.1, the queries are the last."""
    _refuse_strided(q, k, v)
    return _attend(q[0], k[0], v[0], softmax_scale, causal)[None]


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
    options = scale or query.shape[-1] ** -0.5, attn_bias.is_causal, attn_bias.window
    keys, values = key[0].split(attn_bias.keys), value[0].split(attn_bias.keys)
    sequences = zip(query[0].split(attn_bias.queries), keys, values)
    return torch.cat([_attend(*sequence, *options) for sequence in sequences])[None]


def _attend(
    query: Tensor, key: Tensor, value: Tensor, scale: float, causal: bool, window: int | None = None
) -> Tensor:
    """One sequence, as [token, head, size]."""
    group, results, end = query.shape[1] // key.shape[1], [], len(key) - len(query)
    keys, values = (it.float().repeat_interleave(group, 1).transpose(0, 1) for it in (key, value))
    for rows in query.float().transpose(0, 1).split(_QUERY_ROWS, 1):
        start, end = end, end + rows.shape[1]
        reach = end if causal else None
        scores = rows @ keys[:, :reach].mT * scale
        if causal:
            position = torch.arange(end, device=query.device)
            age = position[start:, None] - position
            scores.masked_fill_((age < 0) | (age >= (window or end)), -torch.inf)
        results.append(scores.softmax(-1) @ values[:, :reach])
    return torch.cat(results, 1).transpose(0, 1).to(query.dtype).contiguous()
