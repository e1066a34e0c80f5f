"""Whether a greedy answer is the baseline's. Rounding may settle a near tie either way."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from patcher.client.wire import Token

NEAR_TIE = 0.05  # In logits: three steps of fp16, at the size of a large model's top logit.


class Speech(msgspec.Struct):
    text: str = ""  # Reasoning, content and calls.
    tokens: list[Token] = []


class Agreement(NamedTuple):
    verdict: Literal["same", "near tie", "differs"]
    at: int | None = None  # The first token that differs, if tokens are known.
    gap: float | None = None  # How far behind the baseline had the other's token there.


def compare(baseline: Speech, other: Speech, near_tie: float, penalty: float = 0) -> Agreement:
    """`penalty` is the request's presence penalty, which some servers' logprobs leave out."""
    at = _first_difference(baseline.tokens, other.tokens)
    if at is None:
        are_as_long = len(baseline.tokens) == len(other.tokens) or not (
            baseline.tokens and other.tokens
        )
        return Agreement("same" if baseline.text == other.text and are_as_long else "differs")
    ours, theirs = baseline.tokens[at], other.tokens[at].token
    rivals = dict(ours.alternatives)
    if not rivals.keys() - {ours.token}:
        return Agreement("differs", at)
    # A token that isn't listed was at least as far behind as the last that is.
    gap = ours.logprob - rivals.get(theirs, min(rivals.values()))
    seen = {token.token for token in baseline.tokens[:at]}
    penalised = gap - penalty * ((ours.token in seen) - (theirs in seen)) * (theirs in rivals)
    is_tie = min(abs(gap), abs(penalised)) <= near_tie
    return Agreement("near tie" if is_tie else "differs", at, gap)


def _first_difference(ours: Sequence[Token], theirs: Sequence[Token]) -> int | None:
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a.token != b.token), None)
