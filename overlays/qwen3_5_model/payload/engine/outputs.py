"""Hand a step's results to the engine's sequences: one token, several, or a failure."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Callable, NamedTuple

from vllm.engine.output_processor.single_step import SingleStepOutputProcessor
from vllm.logger import init_logger

logger = init_logger(__name__)


class Round(NamedTuple):
    """What came of one sequence's drafts."""

    drafts: list[int]
    more: list[Any] | None  # A further sample for each accepted draft. None: not checked.


@dataclass
class Outcome:
    """One request's part of a step. The first two fields are what vLLM expects."""

    samples: list[Any] = field(default_factory=list)
    prompt_logprobs: Any = None
    rounds: dict[int, Round] = field(default_factory=dict)  # By sequence.
    failure: str = ""


class Outputs(SingleStepOutputProcessor):
    def __init__(self, engine: Any, stop_checker: Any) -> None:
        super().__init__(
            engine.scheduler_config,
            engine.detokenizer,
            engine.scheduler,
            engine.seq_counter,
            stop_checker,
        )
        self.observers: list[Callable[[Any, Round], None]] = []  # Given the request, too.

    def process_prompt_logprob(self, seq_group: Any, outputs: list[Outcome]) -> None:
        """The engine calls this for each request of a step, whether it sampled or not."""
        if failure := outputs[0].failure:
            logger.error("Request %s fails. %s", seq_group.request_id, failure)
            seq_group.metrics.failure = failure  # Metrics go out with a request's output.
            self.scheduler[0].fail(seq_group)
        else:
            super().process_prompt_logprob(seq_group, outputs)

    def process_outputs(self, sequence_group: Any, outputs: list[Outcome], is_async: bool) -> None:
        [outcome] = outputs
        if outcome.failure:
            return
        super().process_outputs(sequence_group, outputs, is_async)
        for number, round in outcome.rounds.items():
            for observe in self.observers:
                observe(sequence_group, round)
            self._append(sequence_group.seqs_dict[number], round.more or [], sequence_group)

    def _append(self, sequence: Any, samples: list[Any], group: Any) -> None:
        """One at a time, so that each is checked for every reason to stop."""
        params, [scheduler] = group.sampling_params, self.scheduler
        for sample in samples:
            if sequence.is_finished():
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
