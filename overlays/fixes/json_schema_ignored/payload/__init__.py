"""json_schema for completions, and for chats that the chat layer leaves to the vendor's code."""

from __future__ import annotations

import functools
from typing import Any, Callable

from vllm._overlays.steering import OutputConstraints, format_grammar


def enforcing_schema(to_sampling_params: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(to_sampling_params)
    def with_schema(request: Any, *args: Any, **options: Any) -> Any:
        params = to_sampling_params(request, *args, **options)
        wanted = request.response_format
        # A named tool or a guided_* field brings a grammar of its own.
        if wanted and wanted.type == "json_schema" and not _is_guided(params):
            OutputConstraints((format_grammar(wanted),)).add_to(params)
        return params

    return with_schema


def _is_guided(params: Any) -> bool:
    guide = params.guided_decoding
    return bool(guide and (guide.json or guide.regex or guide.choice or guide.grammar))
