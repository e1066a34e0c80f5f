"""In the engine: no stop string ends an output inside its reasoning, and nor does the model.

Neither is a logits processor, so an ordinary request costs the sampler nothing.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable

from vllm._overlays.qwen3_output import Parser

if TYPE_CHECKING:
    from vllm.engine.llm_engine import LLMEngine
    from vllm.sampling_params import SamplingParams
    from vllm.sequence import Sequence, SequenceGroup

_OPEN, _CLOSE = "<think>", "</think>"
_ANY_TOOL = [{"function": {"name": "any"}}]  # The parser passes on calls of other names too.


@dataclass(frozen=True)
class ReasoningParams:
    """Marks a request. It travels among the logits processors, as nothing else of ours can."""

    thinking: bool | None  # None: only if the output opens with the tag.
    may_call: bool

    def add_to(self, params: SamplingParams) -> None:
        params.logits_processors = [*(params.logits_processors or ()), self]


def track_reasoning(create: Callable[..., SequenceGroup]) -> Callable[..., SequenceGroup]:
    @functools.wraps(create)
    def create_and_watch(engine: LLMEngine, *args: Any, **options: Any) -> SequenceGroup:
        group = create(engine, *args, **options)
        params = group.sampling_params
        for mark in [
            one for one in params.logits_processors or () if isinstance(one, ReasoningParams)
        ]:
            params.logits_processors.remove(mark)
            for sequence in group.get_seqs():
                sequence.reasoning_tracker = _ReasoningTracker(mark, engine, group)
        return group

    return create_and_watch


def close_reasoning_on_eos(append_token_id: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(append_token_id)
    def append(
        sequence: Sequence, token_id: int, logprobs: dict[int, Any], *args: Any, **options: Any
    ) -> None:
        watch = getattr(sequence, "reasoning_tracker", None)
        if watch and watch.is_too_early(token_id, sequence):
            others = {token: entry for token, entry in logprobs.items() if token != token_id}
            token_id, logprobs = watch.closing, {**others, watch.closing: logprobs[token_id]}
        append_token_id(sequence, token_id, logprobs, *args, **options)

    return append


def stop_only_in_content(check_stop_strings: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(check_stop_strings)
    def check(seq: Sequence, new_char_count: int, *args: Any, **options: Any) -> Any:
        watch, text = getattr(seq, "reasoning_tracker", None), seq.output_text
        if not (watch and watch.has_stops):
            return check_stop_strings(seq, new_char_count, *args, **options)
        start = watch.start_of_answer(text)
        if start is None:
            return None
        seq.output_text = text[start:]
        found = check_stop_strings(seq, new_char_count, *args, **options)
        seq.output_text = text[:start] + seq.output_text
        return found

    return check


class _ReasoningTracker:
    """It keeps no position, so all of a request's choices share one."""

    def __init__(self, mark: ReasoningParams, engine: LLMEngine, group: SequenceGroup) -> None:
        params = group.sampling_params
        self._mark, self.has_stops = mark, bool(params.stop)
        self._tokenizer = engine.get_tokenizer(group.lora_request)
        self.closing, *more = self._tokenizer.encode(_CLOSE, add_special_tokens=False)
        # An ordinary token among the request's stop_token_ids is its own wish, not the model's.
        self._ends = {*params.all_stop_token_ids} & {*self._tokenizer.all_special_ids}
        # Under multi-step scheduling the card has gone on from the token that was sampled.
        if more or params.ignore_eos or engine.scheduler_config.is_multi_step:
            self._ends = set()

    def __deepcopy__(self, memo: Any) -> _ReasoningTracker:
        return self  # A fork copies its sequence, and must not copy the tokenizer.

    def start_of_answer(self, text: str) -> int | None:
        """None while the text is reasoning, or may yet open some."""
        if not self._mark.thinking and not _OPEN.startswith(text.lstrip()[: len(_OPEN)]):
            return 0
        end = text.find(_CLOSE)
        return None if end < 0 else len(text) - len(text[end + len(_CLOSE) :].lstrip("\n"))

    def is_too_early(self, token: int, sequence: Sequence) -> bool:
        """Whether the token would end the output with neither an answer nor a call."""
        if token not in self._ends:
            return False
        text = self._tokenizer.decode(list(sequence.get_output_token_ids()))
        if _CLOSE in text or not (self._mark.thinking or text.lstrip().startswith(_OPEN)):
            return False
        found, _ = Parser(True, _ANY_TOOL if self._mark.may_call else None).finish("stop", text)
        return not found.calls
