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


class Round(NamedTuple):
    """What came of one sequence's drafts."""

    drafts: list[int]
    more: (
        list[SequenceOutput] | None
    )  # A further sample for each accepted draft. None: not checked.


@dataclass
class Outcome:
    """One request's part of a step. The first two fields are what vLLM expects."""

    samples: list[SequenceOutput] = field(default_factory=list)
    prompt_logprobs: Any = None
    rounds: dict[int, Round] = field(default_factory=dict)  # By sequence.
    failure: str = ""


class Outputs(SingleStepOutputProcessor):
    def __init__(self, engine: LLMEngine, stop_checker: StopChecker) -> None:
        super().__init__(
            engine.scheduler_config,
            engine.detokenizer,
            engine.scheduler,
            engine.seq_counter,
            stop_checker,
        )
        self.observers: list[Callable[[Any, Round], None]] = []  # Given the request, too.

    def process_prompt_logprob(
        self, seq_group: SequenceGroup, outputs: list[Outcome], *args: Any, **options: Any
    ) -> None:
        """The engine calls this for each request of a step, whether it sampled or not."""
        if failure := outputs[0].failure:
            note_failure(seq_group, failure)
            self.scheduler[0].fail(seq_group)
        else:
            super().process_prompt_logprob(seq_group, outputs, *args, **options)

    def process_outputs(
        self, sequence_group: SequenceGroup, outputs: list[Outcome], *args: Any, **options: Any
    ) -> None:
        [outcome] = outputs
        if outcome.failure:
            return
        super().process_outputs(sequence_group, outputs, *args, **options)
        for number, round in outcome.rounds.items():
            for observe in self.observers:
                observe(sequence_group, round)
            self._append(sequence_group.seqs_dict[number], round, sequence_group)

    def _append(self, sequence: Sequence, round: Round, group: SequenceGroup) -> None:
        """One at a time, so that each is checked for every reason to stop."""
        params, [scheduler] = group.sampling_params, self.scheduler
        for draft, sample in zip(round.drafts, round.more or ()):
            # The chat layer may have put `</think>` in the place of the draft that it follows.
            if sequence.is_finished() or sequence.get_last_token_id() != draft:
                break
            sequence.data.update_num_computed_tokens(1)
            sequence.append_token_id(sample.output_token, sample.logprobs)
            scheduler.count_extra_token()
            characters = 0
            if params.detokenize and self.detokenizer:
                characters = self.detokenizer.decode_sequence_inplace(sequence, params)
            self.stop_checker.maybe_stop_sequence(sequence, characters, params)
            if sequence.is_finished():
                scheduler.free_seq(sequence)
