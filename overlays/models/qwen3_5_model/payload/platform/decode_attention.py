"""Attention for each sequence's newest token and its drafts.

A form is a class. It plans once for all layers, from block tables and from positions as
[token, sequence]. It is then called with scaled queries as [token, sequence, head, size].
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..tensors import concat, upload
from . import attention
from .attention import WEIGHT_SCALE, PagedCache, example_cache, example_queries, scaled_softmax
from .forms import Calls, Examples, Form, operation
from .products import ALIGNMENT, aligned, gather_rows

_SHORT = 8192  # Tokens of context. The kernel has few launches, but may be slower for each token.
_KERNEL_REACH = 32768  # It is trusted only so far, and only with one KV head on a rank.
_MIN_RUN = 1024  # Consecutive blocks that cost more to copy than two more products do.


def plan_decodes(
    tables: list[Any], positions: Any, cache: PagedCache, first: int
) -> Iterator[tuple[slice, Form]]:
    """Groups of sequences, and what attends for each. The shortest sequence comes first.

    The keys before position `first` are masked.
    """
    lengths, begin = (positions[-1] + 1).tolist(), 0
    if cache.num_heads == 1 and not first:
        for chosen, reach in ((short_decode, _SHORT), (long_decode, _KERNEL_REACH)):
            end = bisect.bisect(lengths, reach)
            if chosen.form_name == "plain":
                yield from _matmul_groups(tables, positions, cache, first, range(begin, end))
            elif end > begin:
                yield slice(begin, end), chosen(tables[begin:end], positions[:, begin:end], cache)
            begin = end
    yield from _matmul_groups(tables, positions, cache, first, range(begin, len(tables)))


def _matmul_groups(
    tables: list[Any], positions: Any, cache: PagedCache, first: int, members: range
) -> Iterator[tuple[slice, Form]]:
    """As many sequences at a time as can be gathered. One that may hold a run stays alone."""
    begin, longest = members.start, _MIN_RUN * cache.block_size
    for end in range(members.start + 1, members.stop + 1):
        following = positions[-1, end] + 1 if end < members.stop else longest
        if following >= longest or (end + 1 - begin) * following > attention.MAX_GATHERED:
            group = slice(begin, end)
            yield group, _ByMatmul(tables[group], positions[:, group], cache, first)
            begin = end


class _ByMatmul:
    """Multiplies by blocks as they lie in the cache, each being one row of a matrix.

    Such a row mixes its block's slots. So each query becomes one row for each slot, which is zero
    outside that slot's columns. The extra arithmetic costs far less than reordering the cache.
    """

    def __init__(self, tables: list[Any], positions: Any, cache: PagedCache, first: int = 0):
        size, heads, device = cache.block_size, cache.num_heads, cache.memory.device
        # Blocks are named by their place in the table here. Attention doesn't mind their order.
        count = int(positions.max()) // size + 1
        runs = _runs(tables[0][:count]) if len(tables) == 1 else []
        left = _outside(runs, count)
        self._runs = [slice(tables[0][run[0]], tables[0][run[-1]] + 1) for run in runs]
        # A table is padded with a block of its own, since another's may not be finite.
        blocks = np.stack([table.take(left, mode="clip") for table in tables])
        rows = blocks[:, None] * heads + np.arange(heads)[:, None]  # [sequence, KV head, block]
        starts = np.concatenate([*runs, left]) * size
        self._rows, starts, last = upload(device, rows.ravel(), starts, positions.T)

        # The mask is [sequence, KV head, token, head of the group, slot, block].
        at = starts + torch.arange(size, device=device)[:, None]
        self._mask = at > last[:, None, :, None, None, None]
        if first:
            self._mask |= at < first

    def __call__(self, queries: Tensor, cache: PagedCache) -> Tensor:
        tokens, count, _, size = queries.shape
        _, heads, groups, slots, x = cache.keys.shape
        batch, width = count * heads, slots * size
        # Each piece is [keys or values, sequence and KV head, block, slot and size].
        pieces = [cache.memory[:, run].transpose(1, 2) for run in self._runs]
        pieces.append(gather_rows(cache.memory.flatten(1, 2), self._rows).view(2, batch, -1, width))

        shape = count, heads, tokens, -1, slots  # The rows of the scores. Their columns are blocks.
        grouped = queries.view(tokens, count, heads, -1, 1, groups, 1, x).movedim(0, 2)
        spread = (grouped * _own_slot(slots, queries.dtype, queries.device)).reshape(
            batch, -1, width
        )
        scores = concat([torch.bmm(spread, piece[0].mT) for piece in pieces], 2)
        blocks = scores.shape[2]
        scores.view(*shape, blocks).masked_fill_(self._mask, -torch.inf)
        scaled_softmax(scores.view(batch, -1, slots * blocks))

        sums = torch.empty_like(spread)
        weights = scores.split_with_sizes([piece.shape[2] for piece in pieces], 2)
        for number, (own, piece) in enumerate(zip(weights, pieces)):
            sums.baddbmm_(own, piece[1], beta=min(number, 1), alpha=1 / WEIGHT_SCALE)
        result = sums.view(*shape, size, slots).diagonal(dim1=4, dim2=6).sum(-1)
        return result.movedim(2, 0).reshape(queries.shape)


def _runs(table: Any) -> list[Any]:
    """For each long run of consecutive blocks: their places in the table, an aligned number."""
    if len(table) < _MIN_RUN:
        return []
    order = np.argsort(table, kind="stable")
    edges = np.flatnonzero(np.diff(table[order], prepend=-2, append=-2) != 1)
    begins, lengths = edges[:-1], np.diff(edges) // ALIGNMENT * ALIGNMENT
    is_long = lengths >= _MIN_RUN
    return [order[at : at + length] for at, length in zip(begins[is_long], lengths[is_long])]


def _outside(runs: list[Any], count: int) -> Any:
    """The places that no run has, and enough beyond the table's end to align their number."""
    is_left = np.ones(count + ALIGNMENT, dtype=bool)
    for run in runs:
        is_left[run] = False
    return np.flatnonzero(is_left)[: aligned(max(1, count - sum(map(len, runs))))]


@functools.cache
def _own_slot(slots: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.eye(slots).view(slots, 1, slots, 1).to(device, dtype)


class _ByKernel:
    """The kernel takes one query a sequence, so each draft counts as a sequence of its own."""

    def __init__(self, tables: list[Any], positions: Any, cache: PagedCache) -> None:
        from vllm.attention.ops.paged_attn import PagedAttention  # Only workers need its libraries.

        self._kernel, longest = PagedAttention, int(positions.max()) + 1
        places = np.arange(-(-longest // cache.block_size))
        rows = [table.take(places, mode="clip") for table in tables] * len(positions)
        context = upload(cache.memory.device, rows, positions.ravel() + 1, dtype=np.int32)
        self._context = *context, longest

    def __call__(self, queries: Tensor, cache: PagedCache) -> Tensor:
        # The vendor's kernel takes each query head's KV head, where upstream's takes their number.
        flat, heads = queries.flatten(0, 1), _head_mapping(queries.shape[2], queries.device)
        result = self._kernel.forward_decode(
            flat, cache.keys, cache.values, *self._context, "auto", heads, 1.0, None, 1.0, 1.0
        )
        return result.view(queries.shape)


@functools.cache
def _head_mapping(heads: int, device: torch.device) -> Tensor:
    return torch.zeros(heads, dtype=torch.int32, device=device)


def _calls(form: Form, examples: Examples, *contexts: int) -> Calls:
    for context in map(examples.length, contexts if examples.num_kv_heads == 1 else ()):
        cache = example_cache(examples, context)
        table = np.arange(len(cache.keys))[::-1]
        attend = form([table], np.array([[context - 2], [context - 1]]), cache)
        yield functools.partial(attend, example_queries(examples, 2).unsqueeze(1), cache)


@operation(plain=_ByMatmul, vendor=_ByKernel, likely="vendor")
def short_decode(form: Form, examples: Examples) -> Calls:
    return _calls(form, examples, 37, _SHORT)


@operation(plain=_ByMatmul, vendor=_ByKernel, likely="vendor")
def long_decode(form: Form, examples: Examples) -> Calls:
    return _calls(form, examples, _SHORT + 37, _KERNEL_REACH)
