"""In the engine: neither a stop string nor an EOS token ends an output inside its reasoning.

These are hooks and not logits processors, so an ordinary request costs the sampler nothing.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable

from vllm._overlays.qwen3_output import THINK_END, THINK_START, Parser
from vllm._overlays.steering import EngineParams

if TYPE_CHECKING:
    from vllm.engine.llm_engine import LLMEngine
    from vllm.sequence import Sequence, SequenceGroup

_ANY_TOOL = [{"function": {"name": "any"}}]  # The parser passes on calls of other names too.


@dataclass(frozen=True)
class ReasoningParams(EngineParams):
    thinking: bool | None  # Whether output starts as reasoning. None: the model decides.
    may_call: bool

    def attach(self, engine: LLMEngine, group: SequenceGroup) -> None:
        for sequence in group.get_seqs():
            sequence.reasoning_tracker = _ReasoningTracker(self, engine, group)


def close_reasoning_on_eos(append_token_id: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(append_token_id)
    def append(
        sequence: Sequence, token_id: int, logprobs: dict[int, Any], *args: Any, **options: Any
    ) -> None:
        tracker = getattr(sequence, "reasoning_tracker", None)
        if tracker and tracker.ends_unanswered(token_id, sequence):
            others = {token: entry for token, entry in logprobs.items() if token != token_id}
            token_id, logprobs = tracker.closing, {**others, tracker.closing: logprobs[token_id]}
        append_token_id(sequence, token_id, logprobs, *args, **options)

    return append


def stop_only_in_content(check_stop_strings: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(check_stop_strings)
    def check(seq: Sequence, new_char_count: int, *args: Any, **options: Any) -> Any:
        tracker, text = getattr(seq, "reasoning_tracker", None), seq.output_text
        if not (tracker and tracker.has_stops):
            return check_stop_strings(seq, new_char_count, *args, **options)
        start = tracker.start_of_answer(text)
        if start is None:
            return None
        seq.output_text = text[start:]
        found = check_stop_strings(seq, new_char_count, *args, **options)
        seq.output_text = text[:start] + seq.output_text
        return found

    return check


class _ReasoningTracker:
    """A tracker keeps no position, so all of a request's choices share one."""

    def __init__(self, wanted: ReasoningParams, engine: LLMEngine, group: SequenceGroup) -> None:
        params = group.sampling_params
        self._thinking, self.has_stops = wanted.thinking, bool(params.stop)
        self._tools = _ANY_TOOL if wanted.may_call else None
        self._tokenizer = engine.get_tokenizer(group.lora_request)
        self.closing, *more = self._tokenizer.encode(THINK_END, add_special_tokens=False)
        # An ordinary token in the request's stop_token_ids is the client's choice, and still stops.
        self._eos_ids = {*params.all_stop_token_ids} & {*self._tokenizer.all_special_ids}
        # Under multi-step scheduling the worker has already run on from the sampled token.
        if more or params.ignore_eos or engine.scheduler_config.is_multi_step:
            self._eos_ids = set()

    def __deepcopy__(self, memo: Any) -> _ReasoningTracker:
        return self  # A fork copies its sequence, and must not copy the tokenizer.

    def start_of_answer(self, text: str) -> int | None:
        """None while the text is reasoning, or may yet open some."""
        if not self._thinking and not THINK_START.startswith(text.lstrip()[: len(THINK_START)]):
            return 0
        end = text.find(THINK_END)
        return None if end < 0 else len(text) - len(text[end + len(THINK_END) :].lstrip("\n"))

    def ends_unanswered(self, token: int, sequence: Sequence) -> bool:
        """Whether the token would end the output with neither an answer nor a call."""
        if token not in self._eos_ids:
            return False
        text = self._tokenizer.decode(list(sequence.get_output_token_ids()))
        if THINK_END in text or not (self._thinking or text.lstrip().startswith(THINK_START)):
            return False
        found, _ = Parser(True, self._tools).finish("stop", text)
        return not found.calls
