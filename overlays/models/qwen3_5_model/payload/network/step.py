"""One pass of the model, as plain data that the first rank sends to the others.

A *slot* holds a recurrent state, and a *block* a stretch of the KV cache.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

BLANK = 0  # The slot of the state before any token. Nothing writes to it.


class Chunk(NamedTuple):
    """A piece of a prompt."""

    tokens: list[int]
    start: int
    blocks: Any  # An array of the sequence's blocks.
    source: int  # The slot of the state at `start`.
    saves: list[tuple[int, int]]  # Positions, the last of them the end, and a slot for each.
    written: int = 0  # The KV cache is filled up to here already, and others may be reading it.


class Decode(NamedTuple):
    """A sequence's newest token, to be followed by drafts if there is a drafter."""

    tokens: list[int]  # What the last step gave. Only the last is new to the model.
    position: int  # Of that last one.
    blocks: Any
    source: int
    seat: int  # The state after the newest token goes to this slot, and each draft's to the next.


class Chores(NamedTuple):
    """What is done to memory before the pass, in this order. Pairs are from and to."""

    swap_out: Sequence[tuple[int, int]]
    wipe: Sequence[int]
    swap_in: Sequence[tuple[int, int]]
    copy_blocks: Sequence[tuple[int, int]]
    copy_states: Sequence[tuple[int, int]]


class Step(NamedTuple):
    """The pass's rows are each decode's token, each one's first draft, and so on; then chunks."""

    decodes: list[Decode]  # The shortest first.
    chunks: list[Chunk]
    scored: list[int]  # The rows whose logits are wanted.
    chores: Chores
