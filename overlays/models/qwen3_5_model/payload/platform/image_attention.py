"""Attention over all the patches of one image. Tensors are [patch, head, size], queries scaled."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from . import attention
from .attention import WEIGHT_SCALE, scaled_softmax
from .forms import Calls, Examples, Form, operation


def _in_tiles(attend: Form, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """A screenshot's scores would take gigabytes, so only some queries attend at a time."""
    patches, heads, _ = queries.shape
    rows = max(2, attention.MAX_SCORES // (heads * patches) // 2 * 2)
    queries, keys, values = (it.transpose(0, 1).contiguous() for it in (queries, keys, values))
    return torch.cat(
        [attend(tile, keys, values).transpose(0, 1) for tile in queries.split(rows, 1)]
    )


def _scaled(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    weights = scaled_softmax(torch.bmm(queries, keys.mT))
    return queries.new_empty(queries.shape).baddbmm_(
        weights, values, beta=0, alpha=1 / WEIGHT_SCALE
    )


def _unscaled(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return torch.bmm(torch.bmm(queries, keys.mT).softmax(-1), values)


def _fused(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Without a fused kernel, torch makes all the scores. So this too is given tiles."""
    return functional.scaled_dot_product_attention(
        queries[None], keys[None], values[None], scale=1.0
    )[0]


def _by_vendor(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """The kernel that the tree's own Qwen2.5-VL calls."""
    from ixformer.contrib.xformers import ops
    from ixformer.contrib.xformers.ops.fmha import attn_bias, flash

    mask, qkv = attn_bias.BlockDiagonalMask.from_seqlens([len(queries)]), (queries, keys, values)
    options = {"attn_bias": mask, "p": 0.0, "scale": 1.0, "op": flash.FwOp()}
    return ops.memory_efficient_attention_forward(*(it[None] for it in qkv), **options)[0]


@operation(
    plain=partial(_in_tiles, _scaled),
    unscaled=partial(_in_tiles, _unscaled),
    fused=partial(_in_tiles, _fused),
    vendor=_by_vendor,
    likely="unscaled",
)
def image_attention(form: Form, examples: Examples) -> Calls:
    """The smallest image, and one so large that its average weight is subnormal."""
    if examples.image_heads:
        for patches in (examples.length(260), examples.length(20_004)):
            queries, keys, values = examples.random(3, patches, *examples.image_heads)
            queries.mul_(2 * examples.image_heads[1] ** -0.5)[0] = 0
            yield partial(form, queries, keys, values.add_(1))
