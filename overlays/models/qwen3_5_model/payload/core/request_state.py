"""Where one request's recurrent state lives, from its admission until it ends or must wait."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from ..step import ZERO_SLOT, Decode, Prefill
from .prompt_images import NO_IMAGES, PromptImages

if TYPE_CHECKING:
    from vllm.sequence import Sequence

    from .block_view import BlockView
    from .state_cache import PrefixStateCache

_WORTH_SAVING = 64  # Tokens that a shared prefix must have beyond the nearest saved state.


class RequestState:
    def __init__(
        self,
        slots: list[int],
        blocks: BlockView,
        cache: PrefixStateCache,
        images: PromptImages = NO_IMAGES,
    ) -> None:
        self.slots = slots  # The first slot of each of the request's sequences.
        self._blocks, self._cache, self._images = blocks, cache, images
        self.num_computed_tokens = 0  # How far the prefill has come.
        self._src_slot = ZERO_SLOT
        self._save_at: set[int] = set()
        self._decoding: dict[int, tuple[int, int]] = {}  # By sequence: its slot and last position.
        self._latest_save: dict[int, Hashable] = {}  # By sequence: its newest saved state's key.
        # What the current step writes, which must be taken back if the step fails.
        self.written_states: list[Hashable] = []
        self.written_blocks: list[int] = []

    def begin_step(self) -> None:
        self.written_states, self.written_blocks = [], []

    def skip_cached_prefix(self, seq: Sequence, branch_points: set[int]) -> None:
        """Go on from the last position for which both the KV cache and a state are there."""
        blocks, size = self._blocks, self._blocks.block_size
        # The last token is always computed, for its logits.
        shared = min(blocks.num_cached_tokens(seq, 0), (seq.get_len() - 1) // size * size)
        for end in range(shared, 0, -size):
            if (slot := self._cache.lookup(blocks.prefix_hash(seq, end))) is not None:
                self.num_computed_tokens, self._src_slot = end, slot
                break
        if shared - self.num_computed_tokens >= _WORTH_SAVING:
            branch_points = {*branch_points, shared}  # Two prompts diverge here, and a third may.
        self._save_at = {position // size * size for position in branch_points} - {0}
        for position in sorted(self._save_at):
            self._cache.touch(blocks.prefix_hash(seq, position))

    def prefill(self, seq: Sequence, end: int) -> Prefill:
        start, size, own = self.num_computed_tokens, self._blocks.block_size, self.slots[0]
        stops = sorted(position for position in self._save_at if start < position <= end)
        wanted = [(stop, self._save(seq, stop)) for stop in stops]
        if end < seq.get_len() and end not in stops:  # A retry can go on from here.
            wanted.append((end, self._save_latest(seq, end)))
        saves = [*((stop, slot) for stop, slot in wanted if slot is not None), (end, own)]

        table = self._blocks.block_table(seq)[: -(-end // size)]
        cached = self._blocks.num_cached_tokens(seq, start)
        self.written_blocks += table[cached // size :]
        self._blocks.mark(table[cached // size : end // size], computed=True)
        src_slot, self._src_slot, self.num_computed_tokens = self._src_slot, own, end
        token_ids = seq.get_token_ids()[start:end]
        images = self._images.within(start, end), self._images.positions(start, end)
        return Prefill(token_ids, start, np.array(table), src_slot, saves, cached, *images)

    def decode(self, seq: Sequence, states_to_copy: list[tuple[int, int]]) -> Decode:
        """If the last step crossed a block's boundary, `states_to_copy` gains the state there."""
        size, position = self._blocks.block_size, seq.get_len() - 1
        if seq.seq_id in self._decoding:
            own, previous = self._decoding[seq.seq_id]
            # The last step left a state after each draft. Read that of the last accepted one.
            src_slot = own + position - previous - 1
        else:  # All of a request's sequences go on from its prompt's state.
            own, previous, src_slot = self.slots[len(self._decoding)], position - 1, self.slots[0]
        self._decoding[seq.seq_id] = own, position

        boundary = position // size * size
        if boundary > previous and (slot := self._save_latest(seq, boundary)) is not None:
            states_to_copy.append((src_slot - (position - boundary), slot))
        table = self._blocks.block_table(seq)
        self.written_blocks += table[position // size :]
        self._blocks.mark(table[(previous + 1) // size : (position + 1) // size], computed=True)
        token_ids = seq.get_token_ids()[previous + 1 :]
        return Decode(token_ids, position, np.array(table), src_slot, own, self._images.lag)

    def _save(self, seq: Sequence, position: int) -> int | None:
        if not self._blocks.is_caching or position % self._blocks.block_size:
            return None
        key = self._blocks.prefix_hash(seq, position)
        if (slot := self._cache.allocate(key)) is not None:
            self.written_states.append(key)
        return slot

    def _save_latest(self, seq: Sequence, position: int) -> int | None:
        """Save a sequence's progress, and demote its last, so that long answers evict no others."""
        self._cache.touch(self._latest_save.pop(seq.seq_id, None), keep=False)
        if (slot := self._save(seq, position)) is not None:
            self._latest_save[seq.seq_id] = self.written_states[-1]
        return slot
