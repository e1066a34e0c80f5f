"""Hand a step's results to the engine's sequences: one token, several, or a failure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

from vllm._overlays.request_failures import note_failure
from vllm.engine.output_processor.single_step import SingleStepOutputProcessor

if TYPE_CHECKING:
    from vllm.engine.llm_engine import LLMEngine
    from vllm.engine.output_processor.stop_checker import StopChecker
    from vllm.sequence import Sequence, SequenceGroup, SequenceOutput


class DraftRound(NamedTuple):
    """One sequence's drafts in one step."""

    drafts: list[int]
    accepted: list[SequenceOutput] | None  # The sample after each accepted one. None: unverified.


@dataclass
class GroupOutput:
    """One request's results. The first two fields are those of `CompletionSequenceGroupOutput`."""

    samples: list[SequenceOutput] = field(default_factory=list)
    prompt_logprobs: Any = None
    rounds: dict[int, DraftRound] = field(default_factory=dict)  # By sequence.
    failure: str = ""


class OutputProcessor(SingleStepOutputProcessor):
    def __init__(self, engine: LLMEngine, stop_checker: StopChecker) -> None:
        config, counter = engine.scheduler_config, engine.seq_counter
        super().__init__(config, engine.detokenizer, engine.scheduler, counter, stop_checker)
        mtp = getattr(engine.model_config, "mtp_config", None)
        self.observers: list[Callable[[Any, DraftRound], None]] = mtp.metrics(engine) if mtp else []

    def process_prompt_logprob(
        self, seq_group: SequenceGroup, outputs: list[GroupOutput], *args: Any, **options: Any
    ) -> None:
        """The engine calls this for each request of a step, so failures are handled here."""
        if failure := outputs[0].failure:
            if self.scheduler[0].take_back(seq_group):
                note_failure(seq_group, failure)
        else:
            super().process_prompt_logprob(seq_group, outputs, *args, **options)

    def process_outputs(
        self, sequence_group: SequenceGroup, outputs: list[GroupOutput], *args: Any, **options: Any
    ) -> None:
        [output] = outputs
        if output.failure:
            return
        super().process_outputs(sequence_group, outputs, *args, **options)
        for seq_id, round in output.rounds.items():
            for observe in self.observers:
                observe(sequence_group, round)
            self._append(sequence_group.seqs_dict[seq_id], round, sequence_group)

    def _append(self, seq: Sequence, round: DraftRound, group: SequenceGroup) -> None:
        """Append a round's tokens one at a time, so that each is checked for a reason to stop."""
        params, [scheduler] = group.sampling_params, self.scheduler
        for draft, sample in zip(round.drafts, round.accepted or ()):
            # The chat layer may have put `</think>` in the place of the draft before this sample.
            if seq.is_finished() or seq.get_last_token_id() != draft:
                break
            seq.data.update_num_computed_tokens(1)
            seq.append_token_id(sample.output_token, sample.logprobs)
            scheduler.count_extra_token()
            characters = 0
            if params.detokenize and self.detokenizer:
                characters = self.detokenizer.decode_sequence_inplace(seq, params)
            self.stop_checker.maybe_stop_sequence(seq, characters, params)
            if seq.is_finished():
                scheduler.free_seq(seq)
