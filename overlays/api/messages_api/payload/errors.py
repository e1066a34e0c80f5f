"""Errors in Anthropic's shape."""

from __future__ import annotations

from vllm._overlays.chat_api.events import Json
from vllm._overlays.chat_api.failures import Failure

_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}


def error_body(failure: Failure) -> Json:
    kind = "invalid_request_error" if failure.status < 500 else "api_error"
    message = _too_long(failure) if failure.is_too_long else failure.message
    return {
        "type": "error",
        "error": {"type": _TYPES.get(failure.status, kind), "message": message},
    }


def _too_long(failure: Failure) -> str:
    """Claude Code compacts its history on these words, and reads from the numbers by how much."""
    tokens, window = failure.prompt_tokens, failure.window
    if tokens is None or window is None:
        return f"prompt is too long: {failure.message}"
    most = window - (tokens == window)  # Such a prompt leaves no room for an answer.
    return f"prompt is too long: {tokens} tokens > {most} maximum"
