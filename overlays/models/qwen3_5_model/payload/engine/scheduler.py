"""vLLM's scheduler, which also decides where each recurrent state lives.

It alone knows of forks, preemptions and aborts, so the workers keep no books: each step tells
them which slot to read and which to write.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from vllm.core.interfaces import AllocStatus
from vllm.core.scheduler import ScheduledSequenceGroup, Scheduler, SchedulingBudget
from vllm.sequence import Sequence, SequenceGroup, SequenceGroupState, SequenceStatus

from ..network.step import Chunk, Decode
from .blocks import Blocks
from .landmarks import Landmarks
from .layout import Layout
from .store import Store
from .tenant import Tenant

# With `prompt_logprobs`, each row of a chunk takes megabytes of logits.
_SCORED_CHUNK = 128


class Work(SequenceGroupState):
    """A request's part of a step. It travels to the worker as its metadata's `state`."""

    chunk: Chunk | None = None
    decodes: Collection[Decode] = ()
    choices: tuple[int, ...] = ()  # All of its sequences, the finished too.
    copy_states: Collection[tuple[int, int]] = ()
    wipe: Collection[int] = ()


class StatefulScheduler(Scheduler):
    def __init__(self, *args: Any, layout: Layout, tokenizer: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._blocks = Blocks(self.block_manager)
        self._store = Store(layout.store)
        self._landmarks = Landmarks(tokenizer)
        self._seats = list(reversed(layout.seats))
        self._tenants: dict[SequenceGroup, Tenant] = {}
        self._granted: dict[SequenceGroup, int] = {}  # The tokens that a step has room for.
        self._spoilt: list[int] = []  # Blocks that a failed step wrote, for the next to wipe.
        self._outputs: Any = None
        self._work: list[Work] = []
        self._has_blocks = self.block_manager.can_allocate
        self.block_manager.can_allocate = self._can_admit
        # A kit's scheduler skips the prefixes whose states its own model would have saved.
        self.block_manager.get_common_computed_block_ids = lambda *args, **options: []

    def schedule(self, *args: Any, **options: Any) -> Any:
        step = super().schedule(*args, **options)
        for index, work in enumerate(self._work):
            step[0][index].state = work
        return step

    def count_extra_token(self) -> None:
        """The engine's statistics take a step's size for the number of tokens that it gave."""
        self._outputs.num_batched_tokens += 1

    def fail(self, group: SequenceGroup) -> None:
        """End a request whose last step was not finite, and keep that step from all others."""
        tenant = self._tenants[group]
        for key in tenant.saved:
            self._store.discard(key)
        self._blocks.mark(tenant.touched, filled=False)
        for sequence in group.get_unfinished_seqs():
            sequence.status = SequenceStatus.FINISHED_ABORTED
            self.free_seq(sequence)
        self._spoilt += filter(self._blocks.is_free, tenant.touched)

    def _schedule(self, *args: Any, **options: Any) -> Any:
        self._store.begin_step()
        self._granted.clear()
        for group in [group for group in self._tenants if group.is_finished()]:
            self._evict(group)
        outputs = self._outputs = super()._schedule(*args, **options)
        self._work = [self._plan(scheduled) for scheduled in outputs.scheduled_seq_groups]
        outputs.num_batched_tokens = sum(
            len(work.decodes) or outputs.scheduled_seq_groups[index].token_chunk_size
            for index, work in enumerate(self._work)
        )
        if self._work:
            self._work[0].wipe, self._spoilt = self._spoilt, []
        return outputs

    def _plan(self, scheduled: ScheduledSequenceGroup) -> Work:
        group = scheduled.seq_group
        tenant, running = self._tenants[group], group.get_seqs(SequenceStatus.RUNNING)
        tenant.begin_step()
        if not group.is_prefill():
            copies: list[tuple[int, int]] = []
            decodes = [tenant.decode(sequence, copies) for sequence in running]
            choices = tuple(sequence.seq_id for sequence in group.seqs)
            return Work(decodes=decodes, choices=choices, copy_states=copies)
        [sequence] = running
        # Only the tenant knows how far the state has come, whatever a kit has skipped or added.
        done = tenant.start
        sequence.data.update_num_computed_tokens(done - sequence.data.get_num_computed_tokens())
        size = min(scheduled.token_chunk_size, self._granted.get(group, sequence.get_len()))
        if not done:
            self._skip(group, sequence)
        end = min(tenant.start + size, sequence.get_len())
        # To the engine, the skipped tokens are part of the first chunk.
        scheduled.token_chunk_size = end - done
        return Work(chunk=tenant.chunk(sequence, end))

    def _skip(self, group: SequenceGroup, sequence: Sequence) -> None:
        tenant, metrics = self._tenants[group], vars(group.metrics)
        if self._blocks.is_caching and group.sampling_params.prompt_logprobs is None:
            tenant.resume(sequence, self._landmarks(sequence.data.prompt_token_ids))
        metrics.setdefault("cached_tokens", tenant.start)  # A recomputation is no hit.
        if "num_cached_tokens" in metrics:  # Where a kit's own chat handler reads it.
            metrics["num_cached_tokens"] = metrics["cached_tokens"]

    def _can_admit(self, group: SequenceGroup, *args: Any, **options: Any) -> Any:
        """Requests that are swapped out keep their seats, so these can run short."""
        status = self._has_blocks(group, *args, **options)
        if status == AllocStatus.OK and group.get_max_num_running_seqs() > len(self._seats):
            return AllocStatus.LATER
        return status

    def _allocate_and_set_running(
        self, seq_group: SequenceGroup, *args: Any, **options: Any
    ) -> None:
        super()._allocate_and_set_running(seq_group, *args, **options)
        seats = [self._seats.pop() for _ in range(seq_group.get_max_num_running_seqs())]
        self._tenants[seq_group] = Tenant(seats, self._blocks, self._store)

    def _get_num_new_tokens(
        self,
        seq_group: SequenceGroup,
        status: SequenceStatus,
        enable_chunking: bool,
        budget: SchedulingBudget,
        *args: Any,
        **options: Any,
    ) -> int:
        count: int = super()._get_num_new_tokens(
            seq_group, status, enable_chunking, budget, *args, **options
        )
        if enable_chunking and seq_group.is_prefill():
            count = min(count, budget.remaining_token_budget())
            if seq_group.sampling_params.prompt_logprobs is not None:
                count = min(count, _SCORED_CHUNK)
        self._granted[seq_group] = max(count, self._granted.get(seq_group, 0))
        return count

    def _preempt_by_recompute(self, seq_group: SequenceGroup, *args: Any, **options: Any) -> None:
        super()._preempt_by_recompute(seq_group, *args, **options)
        self._evict(seq_group)

    def _evict(self, group: SequenceGroup) -> None:
        self._seats += self._tenants.pop(group).seats
