"""What prefill and decode attention share: RoPE, the KV cache's layout, and a safe softmax."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor
from vllm import _custom_ops

from .forms import Calls, Examples, Form, operation

MAX_SCORES = 1 << 26  # That prefill holds at a time.
MAX_GATHERED = 1 << 17  # Tokens that decodes read together, padding included.
# Beyond 16,384 keys, even the average weight is subnormal in fp16, where digits are lost and a
# card may read 0. So weights are rounded at this scale, which the next product takes out again.
WEIGHT_SCALE = 1024


def attention_bytes(token_bytes: int, dtype: torch.dtype, max_model_len: int) -> int:
    """What attention may need beyond what a prompt's first chunk does."""
    gathered = 2 * max(max_model_len, MAX_GATHERED) * token_bytes
    return gathered + MAX_SCORES * (int(torch.finfo(dtype).bits) // 8 + 4)


def scaled_softmax(scores: Tensor) -> Tensor:
    """Overwrite the scores with their softmax times `WEIGHT_SCALE`."""
    return torch.mul(scores.softmax(-1, torch.float32), WEIGHT_SCALE, out=scores)


class PagedCache:
    """One layer's keys and values, in the layout of vLLM's paged attention."""

    def __init__(self, memory: Tensor, head_size: int) -> None:
        self.memory = memory  # [keys or values, block, head, slot and size]
        _, blocks, self.num_heads, width = memory.shape
        self.block_size, x = width // head_size, 16 // memory.element_size()
        self.keys = memory[0].view(blocks, self.num_heads, head_size // x, self.block_size, x)
        self.values = memory[1].view(blocks, self.num_heads, head_size, self.block_size)


def example_cache(examples: Examples, tokens: int) -> PagedCache:
    """Its values have a mean, so that an average of very many is not lost among the errors."""
    size, block_size = examples.config.head_dim, examples.block_size
    memory = examples.random(2, tokens // block_size + 1, examples.num_kv_heads, block_size * size)
    memory[1] += 1
    return PagedCache(memory, size)


def example_queries(examples: Examples, tokens: int) -> Tensor:
    """The first attends to all keys alike, and each of the others to a few."""
    size = examples.config.head_dim
    queries = examples.random(tokens, examples.num_heads, size) * (2 * size**-0.5)
    queries[0] = 0
    return queries


def _rotate(positions: Tensor, queries: Tensor, keys: Tensor, table: Tensor) -> None:
    """Turn the first part of each [token, head, size] in place. The table has cos, then sin."""
    cos, sin = table.index_select(0, positions).unsqueeze(1).chunk(2, -1)
    for heads in (queries, keys):
        turning = heads[..., : table.shape[1]]
        first, second = turning.float().chunk(2, -1)
        turning.copy_(torch.cat([first * cos - second * sin, second * cos + first * sin], -1))


def _vendors_rotate(positions: Tensor, queries: Tensor, keys: Tensor, table: Tensor) -> None:
    size = queries.shape[2]
    _custom_ops.rotary_embedding(positions, queries.flatten(1), keys.flatten(1), size, table, True)


@operation(plain=_rotate, vendor=_vendors_rotate, likely="vendor")
def rotate(form: Form, examples: Examples) -> Calls:
    def turned(positions: Tensor, queries: Tensor, keys: Tensor, table: Tensor) -> Tensor:
        form(positions, queries, keys, table)
        return torch.cat([queries, keys], 1)

    table, heads = examples.rotary_table, (examples.num_heads, examples.num_kv_heads)
    for tokens in (1, examples.length(256)):
        queries, keys = (
            examples.random(tokens, count, examples.config.head_dim) for count in heads
        )
        yield partial(turned, examples.indices(tokens, len(table)), queries, keys, table)
    if examples.image_heads:  # The vision tower turns the whole of its heads.
        queries, keys = examples.random(2, 4, *examples.image_heads)
        table = examples.random(4, queries.shape[2]).clamp_(-0.7, 0.7)
        yield partial(turned, examples.indices(4, 4), queries, keys, table)


def _write_kv(keys: Tensor, values: Tensor, cache: PagedCache, slots: Tensor) -> None:
    """Put [token, head, size] in the cache. A slot is block * block_size + offset, in int32."""
    places = slots.long() // cache.block_size, slots.long() % cache.block_size
    cache.keys.movedim(3, 1).index_put_(places, keys.unflatten(2, (-1, cache.keys.shape[4])))
    cache.values.movedim(3, 1).index_put_(places, values)


def _vendors_write_kv(keys: Tensor, values: Tensor, cache: PagedCache, slots: Tensor) -> None:
    _custom_ops.reshape_and_cache(keys, values, cache.keys, cache.values, slots, "auto", 1.0, 1.0)


@operation(plain=_write_kv, vendor=_vendors_write_kv, likely="vendor")
def write_kv(form: Form, examples: Examples) -> Calls:
    def written(keys: Tensor, values: Tensor, cache: PagedCache, slots: Tensor) -> Tensor:
        form(keys, values, cache, slots)
        return cache.memory

    heads, size = examples.num_kv_heads, examples.config.head_dim
    for tokens in (1, examples.length(256)):
        keys = examples.random(tokens, heads, size)
        values = examples.random(tokens, 2 * heads, size)[:, heads:]  # Strided, as the layer's are.
        slots = examples.indices(tokens, 2 * tokens).int()
        yield partial(written, keys, values, example_cache(examples, 2 * tokens), slots)
