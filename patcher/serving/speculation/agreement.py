"""Whether a greedy answer is the baseline's. Rounding may settle a near tie either way."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import msgspec

NEAR_TIE = 0.05  # In logits: three steps of fp16, at the size of a large model's top logit.


class Rival(msgspec.Struct):
    token: str
    logprob: float | None = None


class Token(Rival):
    """An item of `logprobs.content`, in OpenAI's format."""

    top_logprobs: list[Rival] | None = None


class Logprobs(msgspec.Struct):
    content: list[Token] | None = None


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
    behind = next((r.logprob for r in ours.top_logprobs or () if r.token == theirs), None)
    if ours.logprob is None or behind is None:
        return Agreement("differs", at)
    gap = ours.logprob - behind
    seen = {token.token for token in baseline.tokens[:at]}
    penalised = gap - penalty * ((ours.token in seen) - (theirs in seen))
    is_tie = min(abs(gap), abs(penalised)) <= near_tie
    return Agreement("near tie" if is_tie else "differs", at, gap)


def _first_difference(ours: Sequence[Token], theirs: Sequence[Token]) -> int | None:
    pairs = enumerate(zip(ours, theirs, strict=False))
    return next((index for index, (a, b) in pairs if a.token != b.token), None)
