"""Whether a greedy answer is the baseline's. Rounding may settle a near tie either way."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

from patcher.client.wire import TokenLogprob

NEAR_TIE = 0.05  # In logits: three steps of fp16, at the size of a large model's top logit.


class Generation(msgspec.Struct):
    text: str = ""  # Reasoning, content and calls.
    tokens: list[TokenLogprob] = []


class Agreement(NamedTuple):
    verdict: Literal["same", "near tie", "differs"]
    at: int | None = None  # The first token that differs, if tokens are known.
    gap: float | None = None  # How far the other's token was behind in the baseline's logits.


def compare(
    baseline: Generation, other: Generation, near_tie: float, penalty: float = 0
) -> Agreement:
    """`penalty` is the request's presence penalty, which some servers' logprobs leave out."""
    at = _first_difference(baseline.tokens, other.tokens)
    if at is None:
        are_as_long = len(baseline.tokens) == len(other.tokens) or not (
            baseline.tokens and other.tokens
        )
        return Agreement("same" if baseline.text == other.text and are_as_long else "differs")
    ours, theirs = baseline.tokens[at], other.tokens[at].token
    top = dict(ours.alternatives)
    if not top.keys() - {ours.token}:
        return Agreement("differs", at)
    # A token that isn't listed was at least as far behind as the last that is.
    gap = ours.logprob - top.get(theirs, min(top.values()))
    seen = {token.token for token in baseline.tokens[:at]}
    penalised = gap - penalty * ((ours.token in seen) - (theirs in seen)) * (theirs in top)
    is_tie = min(abs(gap), abs(penalised)) <= near_tie
    return Agreement("near tie" if is_tie else "differs", at, gap)


def _first_difference(ours: Sequence[TokenLogprob], theirs: Sequence[TokenLogprob]) -> int | None:
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a.token != b.token), None)
