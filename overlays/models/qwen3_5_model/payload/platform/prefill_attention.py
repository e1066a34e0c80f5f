"""Causal attention for a chunk of a prompt, whose keys and values are in the cache already.

A form takes scaled queries as [token, head, size], the cache, the sequence's block table, and the
first query's position.
"""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor

from ..tensors import future_mask
from . import attention
from .attention import WEIGHT_SCALE, PagedCache, example_cache, example_queries, scaled_softmax
from .forms import Calls, Examples, Form, operation
from .products import ALIGNMENT, SECTIONS, gather_rows, in_sections

_TILE = 512  # Queries at a time. Fewer would waste less on masked scores, but launch more.


def _by_matmul(
    average: Form, queries: Tensor, cache: PagedCache, table: Tensor, start: int
) -> Tensor:
    """Matmul and softmax on a bounded number of scores."""
    tokens, heads, size = queries.shape
    group, step = heads // cache.num_heads, ALIGNMENT * SECTIONS  # Keys are read in such steps.
    padding = table[-1:].expand(-(-step // cache.block_size))
    # Each is the right-hand side of a product, which is fastest as [in, out].
    keys, values = _read(cache, torch.cat([table, padding]))
    keys = keys.permute(1, 2, 4, 0, 3).reshape(cache.num_heads, size, -1)
    values = values.permute(1, 0, 3, 2).reshape(cache.num_heads, -1, size)
    rows = max(2, min(_TILE, attention.MAX_SCORES // (group * values.shape[1])) // 2 * 2)
    mask = future_mask(_TILE, _TILE + step, queries.device)

    # Heads that share their keys become more rows of one matmul.
    grouped = queries.view(tokens, -1, group, size).transpose(0, 1).contiguous()
    results = []
    for own_queries, own_keys, own_values in zip(grouped, keys, values):
        end = start
        for tile in own_queries.split(rows):
            begin, end = end, end + len(tile)
            reach = end + -end % step
            scores = torch.mm(tile.view(-1, size), own_keys[:, :reach])
            future = mask[: len(tile), None, : reach - begin]
            scores.view(-1, group, reach)[..., begin:].masked_fill_(future, -torch.inf)
            results.append(average(scores, own_values[:reach]))
            del scores  # Before the next tile's are made.
    return torch.cat(results).view_as(grouped).transpose(0, 1).reshape(queries.shape)


def _scaled_average(scores: Tensor, values: Tensor) -> Tensor:
    return in_sections(scaled_softmax(scores), values, 1 / WEIGHT_SCALE)


def _unscaled_average(scores: Tensor, values: Tensor) -> Tensor:
    """Moves a third of the bytes. It is right only on a card that computes with subnormals."""
    return in_sections(scores.softmax(-1), values)


def _by_flash(queries: Tensor, cache: PagedCache, table: Tensor, start: int) -> Tensor:
    """FlashAttention 2.1 and later put the queries at the keys' end. Earlier ones don't."""
    from ixformer.functions import flash_attn_func

    keys, values = _read(cache, table)
    shape = 1, -1, cache.num_heads, queries.shape[2]
    keys, values = (it.movedim(3, 1).contiguous().view(shape) for it in (keys, values))
    results, end = [], start
    for tile in queries.split(_TILE):  # No more than its trial has shown to fit in memory.
        end += len(tile)
        results.append(flash_attn_func(tile[None], keys[:, :end], values[:, :end], 0.0, 1.0, True))
    return torch.cat(results, 1)[0]


def _read(cache: PagedCache, table: Tensor) -> tuple[Tensor, Tensor]:
    keys, values = gather_rows(cache.memory, table)
    return keys.view(-1, *cache.keys.shape[1:]), values.view(-1, *cache.values.shape[1:])


@operation(
    plain=partial(_by_matmul, _scaled_average),
    unscaled=partial(_by_matmul, _unscaled_average),
    flash=_by_flash,
    likely="unscaled",
)
def prefill_attention(form: Form, examples: Examples) -> Calls:
    """A prompt's first chunk, and a last one at the end of the window."""
    first, window = examples.length(2048) - 1, examples.length(len(examples.rotary_table))
    for tokens, context in ((first, first), (examples.length(512), window)):
        cache = example_cache(examples, context)
        table = examples.indices(len(cache.keys), len(cache.keys))
        yield partial(form, example_queries(examples, tokens), cache, table, context - tokens)
