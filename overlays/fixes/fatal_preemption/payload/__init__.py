"""Decorators for vLLM's scheduler, against the ways in which its preemption goes wrong."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any, Callable

from vllm._overlays.request_failures import note_failure
from vllm.core.interfaces import AllocStatus
from vllm.sequence import SequenceGroup, SequenceStatus

from . import blocks

if TYPE_CHECKING:
    from vllm.core.scheduler import Scheduler

Method = Callable[..., Any]
Pairs = list[tuple[int, int]]

_NO_ROOM = (
    "The KV cache is full, and a request with several choices can't be set aside without swap "
    "space. Try again, lower n or max_tokens, or give the server more --swap-space."
)
_OUTRANKED = "A request of higher priority needed its room, and several choices can't be resumed."


def choosing_a_safe_mode(preempt: Method) -> Method:
    @functools.wraps(preempt)
    def choose(
        scheduler: Scheduler,
        seq_group: SequenceGroup,
        blocks_to_swap_out: Pairs,
        *args: Any,
        **options: Any,
    ) -> Any:
        from vllm.core.scheduler import PreemptionMode

        # The priority policy asks for this mode, and drops the list of blocks to swap.
        must_wait = PreemptionMode.RECOMPUTE in (*args, *options.values())
        # Swapping in a prefill would copy its unfilled blocks over those that others have filled.
        may_swap = not (must_wait or seq_group.is_prefill())
        may_swap = may_swap and blocks.fit_in_swap_space(scheduler.block_manager, seq_group)
        has_forked = len(seq_group.seqs) > 1  # vLLM can't recompute even the last choice left.
        if has_forked and not may_swap:
            _give_up(scheduler, seq_group, _OUTRANKED if must_wait else _NO_ROOM)
            return PreemptionMode.SWAP

        asked = scheduler.user_specified_preemption_mode
        swaps = has_forked or (may_swap and asked == "swap")
        scheduler.user_specified_preemption_mode = "swap" if swaps else "recompute"
        try:
            return preempt(scheduler, seq_group, blocks_to_swap_out, *args, **options)
        finally:
            scheduler.user_specified_preemption_mode = asked

    return choose


def _give_up(scheduler: Scheduler, seq_group: SequenceGroup, reason: str) -> None:
    note_failure(seq_group, reason)
    for sequence in seq_group.get_unfinished_seqs():
        sequence.status = SequenceStatus.FINISHED_ABORTED
        scheduler.free_seq(sequence)
    scheduler.given_up.append(seq_group)
    scheduler.num_cumulative_preemption += 1


def releasing_ended_requests(schedule: Method) -> Method:
    @functools.wraps(schedule)
    def schedule_and_release(scheduler: Scheduler, *args: Any, **options: Any) -> Any:
        scheduler.is_copying, scheduler.given_up = False, []
        outputs = schedule(scheduler, *args, **options)
        for group in scheduler.given_up:  # The caller of `_preempt` has queued them.
            (scheduler.swapped if group in scheduler.swapped else scheduler.waiting).remove(group)
            outputs.ignored_seq_groups.append(group)
        # Otherwise their swapped-out blocks, and a model's state for them, are lost for good.
        for group in outputs.ignored_seq_groups:
            scheduler._free_finished_seq_group(group)
        return outputs

    return schedule_and_release


def scoring_prompts_once(recompute: Method) -> Method:
    @functools.wraps(recompute)
    def reset(scheduler: Scheduler, seq_group: SequenceGroup, *args: Any, **options: Any) -> Any:
        if seq_group.seqs[0].get_output_len():  # The prompt's log-probabilities are all known.
            seq_group.sampling_params.prompt_logprobs = None
        else:
            seq_group.prompt_logprobs = None
        return recompute(scheduler, seq_group, *args, **options)

    return reset


def forgetting_last_access(swap_out: Method) -> Method:
    @functools.wraps(swap_out)
    def swap(scheduler: Scheduler, seq_group: SequenceGroup, *args: Any, **options: Any) -> None:
        swap_out(scheduler, seq_group, *args, **options)
        blocks.note_swapped_out(scheduler.block_manager, seq_group)

    return swap


def marking_swapped_in(swap_in: Method) -> Method:
    @functools.wraps(swap_in)
    def swap(scheduler: Scheduler, seq_group: SequenceGroup, *args: Any, **options: Any) -> None:
        swap_in(scheduler, seq_group, *args, **options)
        blocks.note_swapped_in(scheduler.block_manager, seq_group)

    return swap


def noting_copies(append_slots: Method) -> Method:
    @functools.wraps(append_slots)
    def append(
        scheduler: Scheduler,
        seq_group: SequenceGroup,
        blocks_to_copy: Pairs,
        *args: Any,
        **options: Any,
    ) -> None:
        append_slots(scheduler, seq_group, blocks_to_copy, *args, **options)
        if blocks_to_copy:
            scheduler.is_copying = True

    return append


def guarding_swaps(initialise: Method) -> Method:
    @functools.wraps(initialise)
    def initialise_and_wrap(scheduler: Scheduler, *args: Any, **options: Any) -> None:
        initialise(scheduler, *args, **options)
        blocks.keep_first_hashes(scheduler.block_manager)
        has_room = scheduler.block_manager.can_swap_in

        def can_swap_in(*args: Any, **options: Any) -> AllocStatus:
            """A copy's source may be free already, and swapping in would overwrite it first."""
            return AllocStatus.LATER if scheduler.is_copying else has_room(*args, **options)

        scheduler.block_manager.can_swap_in = can_swap_in

    return initialise_and_wrap
