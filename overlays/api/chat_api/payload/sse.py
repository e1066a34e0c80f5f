"""Server-sent events, as vLLM frames them."""

from __future__ import annotations

import json

from .events import Json

DONE = "data: [DONE]\n\n"

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def load(line: str) -> Json | str:
    """A line that holds no JSON object, such as a comment or DONE, is returned as it is."""
    return json.loads(line.removeprefix("data: ")) if line.startswith("data: {") else line


def dump(body: Json | str) -> str:
    return body if isinstance(body, str) else f"data: {_encode(body)}\n\n"


def named(body: Json) -> str:
    """With an `event:` line, as Anthropic's API and the Responses API have it."""
    return f"event: {body['type']}\ndata: {_encode(body)}\n\n"
