"""The operations that differ by card, as the BI-V100 needs them. No other module knows a card."""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from vllm import _custom_ops
from vllm.distributed import broadcast_tensor_dict

DEFAULT_DTYPE = torch.float16  # The card's matmul is made for it.
MATMUL_ALIGNMENT = 8  # fp16 matmul is slow unless its sizes are multiples of this.
# The paged attention kernel is trusted only so far: tokens of context, and KV heads on a rank.
# More KV heads would also need `_head_mapping` to tell them apart.
PAGED_MAX_CONTEXT, PAGED_MAX_KV_HEADS = 32768, 1


def matmul(x: Tensor, weight: Tensor, out: Tensor | None = None) -> Tensor:
    """[token, in] by [in, out], or a batch of each."""
    return (torch.mm if x.dim() == 2 else torch.bmm)(x, weight, out=out)


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    normed = torch.empty_like(x)
    _custom_ops.rms_norm(normed, x, weight, epsilon)
    return normed


def fused_add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, epsilon: float) -> None:
    """Add x to the residual, and put the sum's norm in x."""
    _custom_ops.fused_add_rms_norm(x, residual, weight, epsilon)


def paged_attention(
    queries: Tensor, keys: Tensor, values: Tensor, tables: Tensor, lengths: Tensor, longest: int
) -> Tensor:
    """One scaled query for each block table, against one layer of the KV cache."""
    from vllm.attention.ops.paged_attn import PagedAttention  # Only workers need its libraries.

    # The vendor's kernel takes each query head's KV head, where upstream's takes their number.
    heads = _head_mapping(queries.shape[1], queries.device)
    return PagedAttention.forward_decode(
        queries, keys, values, tables, lengths, longest, "auto", heads, 1.0, None, 1.0, 1.0
    )


def invert_unit_lower(lower: Tensor) -> Tensor:
    """The inverse of I + the part below the diagonal. The card has no `solve_triangular`.

    Inverted diagonal blocks are joined in pairs until one is left, so the size is a power of 2.
    Summing powers would be shorter, but loses every digit when a key repeats.
    """
    flat, size = lower.flatten(0, -3), lower.shape[-1]
    first, *corners = _corners(size, flat.device)
    inverse = torch.eye(size, device=flat.device) - flat * first
    for corner in corners:
        inverse = torch.baddbmm(inverse, inverse @ (flat * corner), inverse, alpha=-1)
    return inverse.view_as(lower)


def broadcast(value: Any) -> Any:
    """Rank 0's tensor or object, on every rank. The card's plain `broadcast` does nothing."""
    return broadcast_tensor_dict({"value": value}, src=0)["value"]


@functools.cache
def _head_mapping(heads: int, device: torch.device) -> Tensor:
    return torch.zeros(heads, dtype=torch.int32, device=device)


@functools.cache
def _corners(size: int, device: torch.device) -> list[Tensor]:
    """For diagonal blocks of size 2, 4 and so on: a mask of their lower left quarters."""
    halves = (torch.arange(size) >> level for level in range(size.bit_length() - 1))
    return [((n[:, None] == n + 1) & (n % 2 == 0)).to(device, torch.float32) for n in halves]
