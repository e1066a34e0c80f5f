"""vLLM's scheduler, which also decides where each recurrent state lives.

It alone knows of forks, preemptions and aborts, so the workers keep no books: each step tells
them which slot to read and which to write.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from vllm.core.interfaces import AllocStatus
from vllm.sequence import SequenceGroupState, SequenceStatus

from ..network.step import Chunk, Decode
from .landmarks import Landmarks
from .layout import Layout
from .preempting import SafelyPreempting
from .store import Store
from .tenant import Tenant

# With `prompt_logprobs`, each row of a chunk takes megabytes of logits.
_SCORED_CHUNK = 128


class Work(SequenceGroupState):
    """A request's part of a step. It travels to the worker as its metadata's `state`."""

    chunk: Chunk | None = None
    decodes: Sequence[Decode] = ()
    copy_states: Sequence[tuple[int, int]] = ()
    wipe: Sequence[int] = ()


class StatefulScheduler(SafelyPreempting):
    def __init__(self, *args: Any, layout: Layout, tokenizer: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._store = Store(layout.store)
        self._landmarks = Landmarks(tokenizer)
        self._seats = list(reversed(layout.seats))
        self._tenants: dict[Any, Tenant] = {}
        self._spoilt: list[int] = []  # Blocks that a failed step wrote, for the next to wipe.
        self._outputs: Any = None
        self._work: list[Work] = []
        self._has_blocks = self.block_manager.can_allocate
        self.block_manager.can_allocate = self._can_admit

    def schedule(self) -> tuple[list[Any], Any, bool]:
        metadata, outputs, is_async = super().schedule()
        for index, work in enumerate(self._work):
            metadata[index].state = work
        return metadata, outputs, is_async

    def count_extra_token(self) -> None:
        """The engine's statistics take a step's size for the number of tokens that it gave."""
        self._outputs.num_batched_tokens += 1

    def fail(self, group: Any) -> None:
        """End a request whose last step was not finite, and keep that step from all others."""
        tenant = self._tenants[group]
        for key in tenant.saved:
            self._store.discard(key)
        self._blocks.mark(tenant.touched, filled=False)
        for sequence in group.get_unfinished_seqs():
            sequence.status = SequenceStatus.FINISHED_ABORTED
            self.free_seq(sequence)
        self._spoilt += filter(self._blocks.is_free, tenant.touched)

    def _schedule(self) -> Any:
        self._store.begin_step()
        for group in [group for group in self._tenants if group.is_finished()]:
            self._evict(group)
        outputs = self._outputs = super()._schedule()
        self._work = [self._plan(scheduled) for scheduled in outputs.scheduled_seq_groups]
        if self._work:
            self._work[0].wipe, self._spoilt = self._spoilt, []
        return outputs

    def _plan(self, scheduled: Any) -> Work:
        group = scheduled.seq_group
        tenant, running = self._tenants[group], group.get_seqs(SequenceStatus.RUNNING)
        tenant.begin_step()
        if not group.is_prefill():
            copies: list[tuple[int, int]] = []
            decodes = [tenant.decode(sequence, copies) for sequence in running]
            return Work(decodes=decodes, copy_states=copies)
        [sequence] = running
        done = sequence.data.get_num_computed_tokens()
        if not done:
            # To the engine, the skipped tokens are part of the first chunk.
            size = min(self._skip(group, sequence) + scheduled.token_chunk_size, sequence.get_len())
            self._outputs.num_batched_tokens += size - scheduled.token_chunk_size
            scheduled.token_chunk_size = size
        return Work(chunk=tenant.chunk(sequence, done + scheduled.token_chunk_size))

    def _skip(self, group: Any, sequence: Any) -> int:
        skipped = 0
        if self._blocks.is_caching and group.sampling_params.prompt_logprobs is None:
            landmarks = self._landmarks(sequence.data.prompt_token_ids)
            skipped = self._tenants[group].resume(sequence, landmarks)
        vars(group.metrics).setdefault("cached_tokens", skipped)  # A recomputation is no hit.
        return skipped

    def _can_admit(self, group: Any, **options: Any) -> Any:
        """Requests that are swapped out keep their seats, so these can run short."""
        status = self._has_blocks(group, **options)
        if status == AllocStatus.OK and group.get_max_num_running_seqs() > len(self._seats):
            return AllocStatus.LATER
        return status

    def _allocate_and_set_running(self, seq_group: Any) -> None:
        super()._allocate_and_set_running(seq_group)
        seats = [self._seats.pop() for _ in range(seq_group.get_max_num_running_seqs())]
        self._tenants[seq_group] = Tenant(seats, self._blocks, self._store)

    def _get_num_new_tokens(
        self, seq_group: Any, status: Any, enable_chunking: bool, budget: Any
    ) -> int:
        count: int = super()._get_num_new_tokens(seq_group, status, enable_chunking, budget)
        is_scored = seq_group.sampling_params.prompt_logprobs is not None and seq_group.is_prefill()
        return min(count, _SCORED_CHUNK) if is_scored and enable_chunking else count

    def _preempt_by_recompute(self, seq_group: Any) -> None:
        super()._preempt_by_recompute(seq_group)
        self._evict(seq_group)

    def _evict(self, group: Any) -> None:
        self._seats += self._tenants.pop(group).seats
