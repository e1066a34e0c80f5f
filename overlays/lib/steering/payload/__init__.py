"""A logits processor that lets reasoning run free, or to a budget, and then applies a grammar."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Callable, NamedTuple

import numpy as np
import torch
from vllm._overlays.grammar import JsonAnswer, Matcher, Vocabulary, token_bytes

if TYPE_CHECKING:
    from vllm.engine.llm_engine import LLMEngine
    from vllm.sampling_params import SamplingParams
    from vllm.sequence import SequenceGroup

_OPEN, _CLOSE = "<think>", "</think>"
_DRAFTED = 18  # The states of two steps, each of a token and MTP's limit of 8 drafts.


@dataclass(frozen=True)
class OutputConstraints:
    """What a request wants. It is small, since it travels to the engine's process."""

    grammars: tuple[Any, ...] = ()  # The answer must fit one of these, if there are any.
    thinking: bool | None = False  # Whether the output starts as reasoning; None: if it says so.
    budget: int | None = None
    owes_answer: bool = False  # With none, a call in the reasoning would count, unchecked.

    def add_to(self, params: SamplingParams) -> None:
        if self.grammars and (params.min_tokens or params.ignore_eos):
            raise ValueError(
                "min_tokens and ignore_eos can't be kept under a format or a tool call."
            )
        for grammar in self.grammars:
            grammar.check()
        params.logits_processors = [*(params.logits_processors or ()), self]


def format_grammar(response_format: Any) -> Any:
    if response_format.type == "json_object":
        return JsonAnswer()
    if response_format.json_schema is None:
        raise ValueError("A response_format of type json_schema needs a `json_schema`.")
    wanted = response_format.json_schema
    return JsonAnswer(wanted.json_schema, is_strict=wanted.strict is not False)


def with_constraints_processor(
    create: Callable[..., SequenceGroup],
) -> Callable[..., SequenceGroup]:
    """In the engine, where the tokenizer and all the ids that end an answer are known."""

    @functools.wraps(create)
    def create_and_prepare(engine: LLMEngine, *args: Any, **options: Any) -> SequenceGroup:
        group = create(engine, *args, **options)
        params = group.sampling_params
        for index, wanted in enumerate(params.logits_processors or ()):
            if isinstance(wanted, OutputConstraints):
                tokenizer = engine.get_tokenizer(group.lora_request)
                params.logits_processors[index] = ConstraintsLogitsProcessor(
                    wanted, tokenizer, params
                )
        return group

    return create_and_prepare


class _Reasoning(NamedTuple):
    length: int
    tail: bytes


class _Answering(NamedTuple):
    states: tuple[tuple[Any, Any], ...]  # Each grammar that still fits, and how far it has come.
    may_think: bool = False
    is_owed: bool = False


@functools.lru_cache(maxsize=4)
def _vocabulary(tokenizer: Any) -> tuple[list[bytes | None], Any]:
    spellings = token_bytes(tokenizer)
    return spellings, Vocabulary(spellings)


class ConstraintsLogitsProcessor:
    """vLLM gives one processor all of a request's choices, so a state is found by its tokens."""

    def __init__(self, wanted: OutputConstraints, tokenizer: Any, params: SamplingParams) -> None:
        self._spellings, vocabulary = _vocabulary(tokenizer)
        self._matchers = [Matcher(grammar, vocabulary) for grammar in wanted.grammars]
        self._budget, self._owes_answer = wanted.budget, wanted.owes_answer
        self._ends = sorted(params.all_stop_token_ids)
        self._opening, self._closing = (
            tokenizer.encode(tag, add_special_tokens=False) for tag in (_OPEN, _CLOSE)
        )
        may_think = wanted.thinking is None and len(self._opening) == 1
        self._start = _Reasoning(0, b"") if wanted.thinking else self._answering(may_think)
        self._recent: OrderedDict[tuple[int, ...], _Reasoning | _Answering] = OrderedDict()
        # A budget's state is cheap to find again for drafts that may be taken back.
        self.takes_drafts = not self._matchers
        self._kept = (_DRAFTED if self.takes_drafts else 2) * params.n

    def __call__(self, tokens: Sequence[int], logits: Any) -> Any:
        state = self._state(tuple(tokens))
        ends = [token for token in self._ends if 0 <= token < len(logits)]
        if isinstance(state, _Reasoning):
            return self._steer_reasoning(state, logits, ends)
        if not self._matchers:
            return logits
        allowed = np.zeros(max(len(logits), len(self._spellings)), dtype=bool)
        for matcher, position in state.states:
            allowed[: len(self._spellings)] |= matcher.allowed(position)
        allowed[self._opening] |= state.may_think
        can_end = any(matcher.can_end(position) for matcher, position in state.states)
        allowed[ends] = False
        allowed[ends] = (can_end and not state.is_owed) or not allowed.any()
        refused = torch.from_numpy(~allowed[: len(logits)]).to(logits.device)
        return logits.masked_fill(refused, float("-inf"))

    def _steer_reasoning(self, state: _Reasoning, logits: Any, ends: list[int]) -> Any:
        if self._budget is not None and state.length >= self._budget:
            logits.fill_(float("-inf"))
            logits[self._closing[(state.length - self._budget) % len(self._closing)]] = 0
        elif self._matchers and ends:
            # An answer is owed, so the wish to end the output becomes one to end the reasoning.
            logits[self._closing[0]] = logits[[self._closing[0], *ends]].max()
            logits[ends] = float("-inf")
        return logits

    def _state(self, tokens: tuple[int, ...]) -> _Reasoning | _Answering:
        known = self._recent.get(tokens[:-1]) if tokens else None
        state = self._start if known is None else known
        for token in tokens if known is None else tokens[-1:]:
            state = self._after(state, token)
        self._recent[tokens] = state
        if len(self._recent) > self._kept:
            self._recent.popitem(last=False)
        return state

    def _after(self, state: _Reasoning | _Answering, token: int) -> _Reasoning | _Answering:
        spelling = (self._spellings[token] if token < len(self._spellings) else None) or b""
        if isinstance(state, _Reasoning):
            text = state.tail + spelling
            if _CLOSE.encode() in text or [token] == self._closing:
                return self._answering(may_think=False)._replace(is_owed=self._owes_answer)
            return _Reasoning(state.length + 1, text[-len(_CLOSE) :])
        if state.may_think and [token] == self._opening:
            return _Reasoning(0, b"")
        moved = ((matcher, matcher.advance(position, token)) for matcher, position in state.states)
        states = tuple(pair for pair in moved if pair[1] is not None)
        return _Answering(states, is_owed=state.is_owed and not spelling.strip())

    def _answering(self, may_think: bool) -> _Answering:
        return _Answering(tuple((matcher, matcher.start) for matcher in self._matchers), may_think)
