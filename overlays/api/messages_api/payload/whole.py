"""Add a stream's events up to one message, as a client's own reader would."""

from __future__ import annotations

import json
from collections.abc import AsyncIterator

from pydantic_core import from_json
from vllm._overlays.chat_api.events import Json


async def whole_message(events: AsyncIterator[Json]) -> Json:
    message: Json = {}
    async for event in events:
        if event["type"] == "message_start":
            message = event["message"]
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
        elif event["type"] == "content_block_delta":
            block = message["content"][event["index"]]
            for name in event["delta"].keys() - {"type"}:
                block[name] = block.get(name, "") + event["delta"][name]
        elif event["type"] == "message_delta":
            message.update(event["delta"], usage=event["usage"])
    for block in message["content"]:
        if "partial_json" in block:
            block["input"] = _input(block.pop("partial_json"))
    return message


def _input(arguments: str) -> Json:
    """Of a call that was cut short, only the values that are finished."""
    for load in (json.loads, lambda text: from_json(text, allow_partial=True)):
        try:
            value = load(arguments)
        except ValueError:
            continue
        return value if isinstance(value, dict) else {}
    return {}
