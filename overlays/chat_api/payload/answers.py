"""Rewrite the vendor's answers, whose content is the model's raw text, into OpenAI's parts."""

from __future__ import annotations

import json
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from typing import Any

Json = dict[str, Any]


def rewrite_whole(body: Json, new_parser: Callable[[], Any]) -> Json:
    for choice in body["choices"]:
        message = choice["message"]
        delta, choice["finish_reason"] = new_parser().finish(
            choice["finish_reason"], message["content"] or ""
        )
        message.update({"content": None, **_parts(delta, streamed=False)})
    return body


async def rewrite_stream(
    events: AsyncIterator[str], new_parser: Callable[[], Any]
) -> AsyncIterator[str]:
    parsers: dict[int, Any] = defaultdict(new_parser)
    async for event in events:
        chunk = json.loads(event.removeprefix("data: ")) if event.startswith("data: {") else {}
        if not chunk.get("choices"):
            yield event
            continue
        chunk["choices"] = [c for c in chunk["choices"] if _rewrite_choice(c, parsers[c["index"]])]
        if chunk["choices"]:
            yield f"data: {json.dumps(chunk, ensure_ascii=False, separators=(',', ':'))}\n\n"


def _rewrite_choice(choice: Json, parser: Any) -> bool:
    """Returns whether the choice still has anything to say."""
    message = choice["delta"]
    text = message.pop("content", None) or ""
    if choice.get("finish_reason"):
        delta, choice["finish_reason"] = parser.finish(choice["finish_reason"], text)
    else:
        delta = parser.feed(text)
    message.update(_parts(delta, streamed=True))
    return bool(message or choice.get("finish_reason") or choice.get("logprobs"))


def _parts(delta: Any, *, streamed: bool) -> Json:
    parts: Json = {}
    if delta.reasoning:  # Older clients read the first name, and newer ones the second.
        parts["reasoning_content"] = parts["reasoning"] = delta.reasoning
    if delta.content:
        parts["content"] = delta.content
    if delta.calls:
        parts["tool_calls"] = [_call(call, streamed) for call in delta.calls]
    return parts


def _call(call: Any, streamed: bool) -> Json:
    piece: Json = {"index": call.index} if streamed else {}
    if call.name is None:
        return {**piece, "function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {**piece, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}
