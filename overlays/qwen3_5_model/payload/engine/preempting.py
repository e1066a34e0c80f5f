"""vLLM's scheduler, without the ways in which its preemption spoils an answer or the engine."""

from __future__ import annotations

from typing import Any

from vllm.core.interfaces import AllocStatus
from vllm.core.scheduler import PreemptionMode, Scheduler
from vllm.sequence import SequenceStatus

from .blocks import Blocks

Pairs = list[tuple[int, int]]


class SafelyPreempting(Scheduler):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._blocks = Blocks(self.block_manager)
        self._is_copying = False
        self._has_room_to_return = self.block_manager.can_swap_in
        self.block_manager.can_swap_in = self._can_return

    def _schedule(self) -> Any:
        self._is_copying = False
        outputs = super()._schedule()
        for group in outputs.ignored_seq_groups:  # Or their swapped-out blocks are lost for good.
            self._free_finished_seqs(group)
        return outputs

    def _preempt(self, seq_group: Any, blocks_to_swap_out: Pairs) -> Any:
        if len(seq_group.seqs) > 1:  # vLLM would recompute a last choice, which it can't.
            self._preempt_by_swap(seq_group, blocks_to_swap_out)
            return PreemptionMode.SWAP
        if not seq_group.is_prefill():
            return super()._preempt(seq_group, blocks_to_swap_out)
        # Swapping in would copy its unfilled blocks over those that others have filled since.
        self._preempt_by_recompute(seq_group)
        return PreemptionMode.RECOMPUTE

    def _preempt_by_recompute(self, seq_group: Any) -> None:
        if seq_group.seqs[0].get_output_len():  # The prompt's log-probabilities are all known.
            seq_group.sampling_params.prompt_logprobs = None
        else:
            seq_group.prompt_logprobs = None
        super()._preempt_by_recompute(seq_group)

    def _swap_out(self, seq_group: Any, blocks_to_swap_out: Pairs) -> None:
        super()._swap_out(seq_group, blocks_to_swap_out)
        for sequence in seq_group.get_seqs(SequenceStatus.SWAPPED):
            self._blocks.note_swapped_out(sequence)

    def _swap_in(self, seq_group: Any, blocks_to_swap_in: Pairs) -> None:
        super()._swap_in(seq_group, blocks_to_swap_in)
        for sequence in seq_group.get_seqs(SequenceStatus.RUNNING):
            self._blocks.note_swapped_in(sequence)

    def _append_slots(self, seq_group: Any, blocks_to_copy: Pairs, *args: Any) -> None:
        super()._append_slots(seq_group, blocks_to_copy, *args)
        self._is_copying |= bool(blocks_to_copy)

    def _can_return(self, *args: Any) -> Any:
        """A copy's source may be free already, and swapping in would overwrite it first."""
        return AllocStatus.LATER if self._is_copying else self._has_room_to_return(*args)
