"""Refuse what 0.6.3 would accept, and then answer with garbage or a 500."""

from __future__ import annotations

from typing import Any

from ..request_fields import GUIDED_FIELDS, has_response_format

_RANGES = {
    "temperature": (0, 10_000),
    "repetition_penalty": (1e-4, 2),
    "length_penalty": (-10, 10),
    "truncate_prompt_tokens": (1, 2**31),
    "top_k": (-1, 2**31 - 1),
    "n": (1, 2**31),
    "best_of": (1, 2**31),
}
_MAX_STOPS = 1024  # The engine searches for each stop string after every token.
# 0.6.3's beam search would ignore these, or fail on them.
_NOT_FOR_BEAMS = (
    *("echo", "stop", "stop_token_ids", "min_tokens", "logit_bias", "allowed_token_ids"),
    *GUIDED_FIELDS,
)


def validate_request(request: Any) -> None:
    for name, (low, high) in _RANGES.items():
        value = getattr(request, name)
        if value is not None and not low <= value <= high:  # NaN is in no range.
            raise ValueError(f"{name} is {value}, but must be from {low} to {high}.")
    if isinstance(request.stop, list) and len(request.stop) > _MAX_STOPS:
        raise ValueError(f"stop has {len(request.stop)} strings, but the limit is {_MAX_STOPS}.")
    if not all(token.strip().isdecimal() for token in request.logit_bias or ()):
        raise ValueError("Each key of logit_bias must be a token's id.")
    if request.stream and (request.best_of or 0) > (request.n or 1):
        raise ValueError("A stream can't take best_of above n: the best are known only at the end.")
    _check_masks(request)
    if request.use_beam_search:
        _check_beam_search(request)


def _check_masks(request: Any) -> None:
    """Two masks on the logits that leave no token between them make the probabilities NaN."""
    allowed = getattr(request, "allowed_token_ids", None)
    is_guided = has_response_format(request) or any(
        getattr(request, name, None) for name in (*GUIDED_FIELDS, "named_tool")
    )
    if is_guided and allowed is not None:
        raise ValueError("allowed_token_ids can't be combined with a format or a grammar.")
    if is_guided and request.min_tokens > 1:
        raise ValueError("min_tokens can't be kept under a format, a grammar or a tool call.")
    if allowed and request.min_tokens and {*allowed} <= {*(request.stop_token_ids or ())}:
        raise ValueError("min_tokens can't be kept, since each allowed token is a stop token.")


def _check_beam_search(request: Any) -> None:
    features = {
        **{name: getattr(request, name, None) for name in _NOT_FOR_BEAMS},
        "a named tool": getattr(request, "named_tool", None),
        "logprobs": request.logprobs is not None and request.logprobs is not False,
        "prompt_logprobs": request.prompt_logprobs is not None,
        "response_format": has_response_format(request),
        "max_tokens below 1": request.max_tokens is not None and request.max_tokens < 1,
    }
    for feature in filter(features.get, features):
        raise ValueError(f"Beam search doesn't work with {feature}.")
