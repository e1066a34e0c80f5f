"""A logits processor that lets reasoning run free, or to a budget, and then applies a grammar."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import numpy as np
import torch
from vllm._overlays.grammar import Expr, JsonAnswer, Vocabulary, either, token_bytes
from vllm._overlays.qwen3_output import THINK_END, THINK_START

if TYPE_CHECKING:
    from vllm.engine.llm_engine import LLMEngine
    from vllm.sampling_params import SamplingParams
    from vllm.sequence import SequenceGroup

_STATES_FOR_DRAFTS = 18  # Two steps' worth, each of a token and MTP's limit of 8 drafts.


class EngineParams:
    """A request's settings for the engine's process, where the tokenizer and stop tokens are known.

    They travel among its logits processors, since SamplingParams has no other place for them.
    """

    def add_to(self, params: SamplingParams) -> None:
        params.logits_processors = [*(params.logits_processors or ()), self]

    def attach(self, engine: LLMEngine, group: SequenceGroup) -> Any:
        """Called in the engine. Returns the logits processor to take this one's place, if any."""


@dataclass(frozen=True)
class OutputConstraints(EngineParams):
    grammars: tuple[Any, ...] = ()  # The answer must fit one of these, if there are any.
    thinking: bool | None = False  # Whether output starts as reasoning. None: the model decides.
    budget: int | None = None
    needs_answer: bool = False  # Without an answer, a call in the reasoning would count, unchecked.

    def add_to(self, params: SamplingParams) -> None:
        if self.grammars and (params.min_tokens or params.ignore_eos):
            raise ValueError(
                "min_tokens and ignore_eos can't be kept under a format or a tool call."
            )
        for grammar in self.grammars:
            grammar.check()
        super().add_to(params)

    def attach(self, engine: LLMEngine, group: SequenceGroup) -> Any:
        tokenizer = engine.get_tokenizer(group.lora_request)
        return ConstraintsLogitsProcessor(self, tokenizer, group.sampling_params)


def format_grammar(response_format: Any) -> Any:
    if response_format.type == "json_object":
        return JsonAnswer()
    if response_format.json_schema is None:
        raise ValueError("A response_format of type json_schema needs a `json_schema`.")
    wanted = response_format.json_schema
    return JsonAnswer(wanted.json_schema, is_strict=wanted.strict is not False)


def attach_engine_params(create: Callable[..., SequenceGroup]) -> Callable[..., SequenceGroup]:
    @functools.wraps(create)
    def create_and_attach(engine: LLMEngine, *args: Any, **options: Any) -> SequenceGroup:
        group = create(engine, *args, **options)
        if given := group.sampling_params.logits_processors:
            made = [p.attach(engine, group) if isinstance(p, EngineParams) else p for p in given]
            given[:] = [processor for processor in made if processor is not None]
        return group

    return create_and_attach


class _Reasoning(NamedTuple):
    length: int
    tail: bytes


class _Answering(NamedTuple):
    grammar: Expr  # What remains of the grammars after the answer so far.
    may_think: bool = False
    needs_text: bool = False


@functools.lru_cache(maxsize=4)
def _vocabulary(tokenizer: Any) -> Vocabulary:
    return Vocabulary(token_bytes(tokenizer))


class ConstraintsLogitsProcessor:
    """vLLM gives one processor all of a request's choices, so a state is found by its tokens."""

    def __init__(self, wanted: OutputConstraints, tokenizer: Any, params: SamplingParams) -> None:
        self._wanted, self._vocabulary = wanted, _vocabulary(tokenizer)
        self._grammar = either(*(spec.grammar() for spec in wanted.grammars))
        self._stop_ids = sorted(params.all_stop_token_ids)
        self._opening, self._closing = (
            tokenizer.encode(tag, add_special_tokens=False) for tag in (THINK_START, THINK_END)
        )
        may_think = wanted.thinking is None and len(self._opening) == 1
        self._start = (
            _Reasoning(0, b"") if wanted.thinking else _Answering(self._grammar, may_think)
        )
        self._recent: OrderedDict[tuple[int, ...], _Reasoning | _Answering] = OrderedDict()
        # Read by MTP. With only a budget, a state is cheap to find again after a rejected draft.
        self.takes_drafts = not wanted.grammars
        self._max_recent = (_STATES_FOR_DRAFTS if self.takes_drafts else 2) * params.n

    def __call__(self, tokens: Sequence[int], logits: Any) -> Any:
        state = self._state(tuple(tokens))
        stop_ids = [token for token in self._stop_ids if 0 <= token < len(logits)]
        if isinstance(state, _Reasoning):
            return self._limit_reasoning(state, logits, stop_ids)
        if not self._wanted.grammars:
            return logits
        allowed = np.zeros(max(len(logits), len(self._vocabulary)), dtype=bool)
        allowed[: len(self._vocabulary)] = self._vocabulary.mask(state.grammar)
        allowed[self._opening] |= state.may_think
        allowed[stop_ids] = False
        allowed[stop_ids] = (state.grammar.can_end and not state.needs_text) or not allowed.any()
        refused = torch.from_numpy(~allowed[: len(logits)]).to(logits.device)
        return logits.masked_fill(refused, float("-inf"))

    def _limit_reasoning(self, state: _Reasoning, logits: Any, stop_ids: list[int]) -> Any:
        budget = self._wanted.budget
        if budget is not None and state.length >= budget:
            logits.fill_(float("-inf"))
            logits[self._closing[(state.length - budget) % len(self._closing)]] = 0
        elif self._wanted.grammars and stop_ids:
            # An answer must follow, so `</think>` takes the stop tokens' logit.
            logits[self._closing[0]] = logits[[self._closing[0], *stop_ids]].max()
            logits[stop_ids] = float("-inf")
        return logits

    def _state(self, tokens: tuple[int, ...]) -> _Reasoning | _Answering:
        known = self._recent.get(tokens[:-1]) if tokens else None
        state = self._start if known is None else known
        for token in tokens if known is None else tokens[-1:]:
            state = self._after(state, token)
        self._recent[tokens] = state
        if len(self._recent) > self._max_recent:
            self._recent.popitem(last=False)
        return state

    def _after(self, state: _Reasoning | _Answering, token: int) -> _Reasoning | _Answering:
        piece = self._vocabulary.bytes_of(token)
        if isinstance(state, _Reasoning):
            text = state.tail + piece
            if THINK_END.encode() in text or [token] == self._closing:
                return _Answering(self._grammar, needs_text=self._wanted.needs_answer)
            return _Reasoning(state.length + 1, text[-len(THINK_END) :])
        if state.may_think and [token] == self._opening:
            return _Reasoning(0, b"")
        rest = self._vocabulary.after(state.grammar, token)
        return _Answering(rest, needs_text=state.needs_text and not piece.strip())
