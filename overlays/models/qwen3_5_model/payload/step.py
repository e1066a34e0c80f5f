"""One forward pass, as plain data that rank 0 broadcasts.

A *slot* holds one recurrent state, and a *block* the KV cache of `block_size` tokens.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .images import Image

ZERO_SLOT = 0  # Holds the state before any token, and is never written.


class Prefill(NamedTuple):
    """One chunk of a prompt."""

    token_ids: list[int]
    start: int
    block_table: Any  # A numpy array.
    src_slot: int  # Holds the state at `start`.
    saves: list[tuple[int, int]]  # Positions, the last being the end, and each one's state's slot.
    num_cached: int = 0  # Tokens whose keys and values are cached already, and may have readers.
    images: tuple[Image, ...] = ()  # Those that have a token in this chunk.
    rope_positions: Any = None  # From the first image on: [time, row or column; token].


class Decode(NamedTuple):
    """A sequence's newest token. With MTP, its drafts follow it in the same pass."""

    token_ids: list[int]  # What the last step gave. Only the last is new to the model.
    position: int  # Of the last token.
    block_table: Any
    src_slot: int
    dst_slot: int  # Takes the state after the newest token. Each draft's goes to the next slot.
    lag: int = 0  # How far images have put RoPE's position behind `position`.


class CacheOps(NamedTuple):
    """What is done to the caches before the pass, in this order. Pairs are (from, to)."""

    blocks_to_swap_out: list[tuple[int, int]]
    blocks_to_zero: list[int]
    blocks_to_swap_in: list[tuple[int, int]]
    blocks_to_copy: list[tuple[int, int]]
    states_to_copy: list[tuple[int, int]]


class Step(NamedTuple):
    """The pass's rows are each decode's token, each one's first draft, and so on; then prefills."""

    decodes: list[Decode]  # The shortest first.
    prefills: list[Prefill]
    logits_indices: list[int]  # The rows whose logits are wanted.
    cache_ops: CacheOps
    is_greedy: bool = False  # Nothing but the likeliest token of each of those rows is wanted.
