"""Order the scheduled requests into the rows of a step, and remember which rows are whose."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from vllm.sampling_params import SamplingParams, SamplingType

from ..step import CacheOps, Step

if TYPE_CHECKING:
    from vllm.sequence import ExecuteModelRequest, SequenceGroupMetadata


class SeqRows(NamedTuple):
    """The rows of one prefill or decode."""

    group: int  # An index into `InputBatch.groups`.
    seq_id: int
    rows: range
    logits_indices: range


class InputBatch:
    def __init__(self, request: ExecuteModelRequest, decode_len: int) -> None:
        self.groups: list[SequenceGroupMetadata] = request.seq_group_metadata_list
        self.seqs: list[SeqRows] = []  # The decodes come first.
        decoding = [
            (group.state.decodes[place], index, seq_id)
            for index, group in enumerate(self.groups)
            if not group.is_prompt
            for place, seq_id in enumerate(group.seq_data)
        ]
        decoding.sort(key=lambda item: item[0].position)
        row = decode_len * len(decoding)
        for column, (_, index, seq_id) in enumerate(decoding):
            rows = range(column, row, len(decoding))
            # A logits processor may keep state, and must then see no draft that is rejected.
            processors = self.groups[index].sampling_params.logits_processors or ()
            verifies = all(getattr(one, "takes_drafts", False) for one in processors)
            self.seqs.append(SeqRows(index, seq_id, rows, rows if verifies else rows[:1]))

        prefills = []
        for index, group in enumerate(self.groups):
            if group.is_prompt:
                prefills.append(group.state.prefill)
                rows = range(row, row + len(group.state.prefill.token_ids))
                wanted = rows[-1:] if group.do_sample else rows[:0]
                if group.sampling_params.prompt_logprobs is not None:
                    wanted = rows
                self.seqs.append(SeqRows(index, group.get_first_seq_id(), rows, wanted))
                row = rows.stop

        cache_ops = CacheOps(
            list(request.blocks_to_swap_out),
            [block for group in self.groups for block in group.state.blocks_to_zero],
            list(request.blocks_to_swap_in),
            list(request.blocks_to_copy),
            [pair for group in self.groups for pair in group.state.states_to_copy],
        )
        logits_indices = [row for seq in self.seqs for row in seq.logits_indices]
        decodes = [decode for decode, _, _ in decoding]
        is_greedy = all(_is_greedy(group.sampling_params) for group in self.groups)
        self.step = Step(decodes, prefills, logits_indices, cache_ops, is_greedy)


def _is_greedy(params: SamplingParams) -> bool:
    """Whether the sampler would only pick the largest of the model's own logits."""
    return (
        params.sampling_type == SamplingType.GREEDY
        and (params.logprobs, params.prompt_logprobs) == (None, None)
        and (params.presence_penalty, params.frequency_penalty) == (0, 0)
        and params.repetition_penalty == 1
        and not (params.logits_processors or params.min_tokens)
    )
