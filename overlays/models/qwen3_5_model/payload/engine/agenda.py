"""Put the scheduled requests in the order of a step, and remember which rows are whose."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ..network.step import Chores, Step

if TYPE_CHECKING:
    from vllm.sampling_params import SamplingParams
    from vllm.sequence import ExecuteModelRequest, SequenceGroupMetadata


class Entry(NamedTuple):
    """A chunk or a decode."""

    request: int  # Its place among the step's requests.
    sequence: int
    rows: range
    scored: range


class Agenda:
    def __init__(self, request: ExecuteModelRequest, width: int) -> None:
        """`width` is the rows of a decode."""
        self.groups: list[SequenceGroupMetadata] = request.seq_group_metadata_list
        self.entries: list[Entry] = []
        decoding = sorted(
            (
                (group.state.decodes[place], index, sequence)
                for index, group in enumerate(self.groups)
                if not group.is_prompt
                for place, sequence in enumerate(group.seq_data)
            ),
            key=lambda item: item[0].position,
        )
        row = width * len(decoding)
        for column, (_, index, sequence) in enumerate(decoding):
            rows = range(column, row, len(decoding))
            scored = rows if can_speculate(self.groups[index].sampling_params) else rows[:1]
            self.entries.append(Entry(index, sequence, rows, scored))

        chunks = []
        for index, group in enumerate(self.groups):
            if group.is_prompt:
                chunks.append(group.state.chunk)
                rows = range(row, row + len(group.state.chunk.tokens))
                scored = rows[-1:] if group.do_sample else rows[:0]
                if group.sampling_params.prompt_logprobs is not None:
                    scored = rows
                self.entries.append(Entry(index, group.get_first_seq_id(), rows, scored))
                row = rows.stop

        chores = Chores(
            list(request.blocks_to_swap_out),
            [block for group in self.groups for block in group.state.wipe],
            list(request.blocks_to_swap_in),
            list(request.blocks_to_copy),
            [pair for group in self.groups for pair in group.state.copy_states],
        )
        scored_rows = [row for entry in self.entries for row in entry.scored]
        self.step = Step([decode for decode, _, _ in decoding], chunks, scored_rows, chores)


def can_speculate(params: SamplingParams) -> bool:
    """A logits processor may keep state, and must then see no token that is taken back."""
    return all(getattr(one, "takes_drafts", False) for one in params.logits_processors or ())
