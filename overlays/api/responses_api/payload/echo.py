"""The fields in which a response repeats its request. Strict clients want every one."""

from __future__ import annotations

import json

from .protocol import ResponsesRequest
from .tools import Json

_SAMPLING = {"temperature": 1, "top_p": 1, "presence_penalty": 0, "frequency_penalty": 0}
_AS_GIVEN = (
    *("model", "instructions", "parallel_tool_calls", "max_output_tokens", "max_tool_calls"),
    *("metadata", "prompt_cache_key", "safety_identifier"),
)
_WHATEVER_WAS_ASKED = {
    "store": False,
    "background": False,
    "previous_response_id": None,
    "truncation": "disabled",
    "service_tier": "default",
    "top_logprobs": 0,
}


def echo(request: ResponsesRequest, body: Json) -> Json:
    wanted = request.text.format
    fields = None if wanted.type == "json_schema" else {"type"}
    echoed = {
        **{name: getattr(request, name) for name in _AS_GIVEN},
        **{name: getattr(request, name, default) for name, default in _SAMPLING.items()},
        **_WHATEVER_WAS_ASKED,
        "tools": list(map(_tool, body.get("tools") or ())),
        "tool_choice": body.get("tool_choice") or "auto",
        "text": {"format": wanted.model_dump(by_alias=True, include=fields)},
        "reasoning": request.reasoning.model_dump(),
    }
    try:  # Python reads NaN and Infinity, and no client would read them back.
        json.dumps(echoed, allow_nan=False)
    except ValueError:
        raise ValueError("The body has a number that is not finite.") from None
    return echoed


def _tool(tool: Json) -> Json:
    optional = ("description", "parameters", "strict") if tool["type"] == "function" else ()
    return {**dict.fromkeys(optional), **tool}
