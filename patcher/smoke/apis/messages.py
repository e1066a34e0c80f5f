"""Anthropic's Messages API, as far as its SDK and Claude Code rely on it."""

from typing import Literal

import msgspec
from msgspec import Struct

from patcher.client import wire
from patcher.client.wire import Count, Json, Name
from patcher.smoke.answers import Call, Choice
from patcher.smoke.apis.base import Api, require

_FINISHES = {
    **dict.fromkeys(("end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    "tool_use": "tool_calls",
}
# The type of block that each type of delta belongs to, and the field that it extends.
_DELTAS = {
    "text_delta": ("text", "text"),
    "thinking_delta": ("thinking", "thinking"),
    "signature_delta": ("thinking", "signature"),
    "input_json_delta": ("tool_use", "partial_json"),
}


class _Text(Struct, tag="text"):
    text: str


class _Thinking(Struct, tag="thinking"):
    thinking: str


class _Redacted(Struct, tag="redacted_thinking"):
    pass


class _ToolUse(Struct, tag="tool_use"):
    id: Name
    name: Name
    input: Json


class _Usage(Struct):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None


class _Message(Struct):
    id: Name
    content: list[_Text | _Thinking | _Redacted | _ToolUse]
    stop_reason: str
    usage: _Usage
    # vLLM's own stream leaves these two out, and the SDK does without.
    type: Literal["message"] = "message"
    role: Literal["assistant"] = "assistant"


class _Event(Struct):
    type: str
    index: Count | None = None
    message: Json = {}
    content_block: Json = {}
    delta: Json = {}
    usage: Json = {}


class MessagesApi(Api):
    path, format = "/v1/messages", "Anthropic's format"
    conversation, limit = "messages", "max_tokens"

    def tool(self, function: Json) -> Json:
        return {"input_schema" if key == "parameters" else key: v for key, v in function.items()}

    def results(self, calls: list[Call], text: str) -> list[Json]:
        blocks = [{"type": "tool_result", "tool_use_id": c.id, "content": text} for c in calls]
        return [{"role": "user", "content": blocks}]

    def assemble(self, events: list[Json]) -> Json:
        events = [event for event in events if event["type"] != "ping"]
        kinds = [event["type"] for event in events]
        require(kinds[:1] == ["message_start"], "`message_start` first", events[:1])
        ending = ["message_delta", "message_stop"]
        require(kinds[-2:] == ending, "`message_delta` and `message_stop` last", events[-2:])
        first, *middle, last, _ = (self.shaped(event, _Event, "an event") for event in events)
        counts = self.shaped(first.message, _Event, "`message_start`").usage
        counts |= {name: count for name, count in last.usage.items() if count is not None}
        return {**first.message, **last.delta, "content": _blocks(middle), "usage": counts}

    def interpret(self, body: Json) -> tuple[Choice, wire.Usage, list[Json]]:
        message = self.shaped(body, _Message, "a message")
        require(message.stop_reason in _FINISHES, "a known `stop_reason`", message.stop_reason)
        choice = Choice(finish=_FINISHES[message.stop_reason])
        for block in message.content:
            match block:
                case _Text():
                    choice.content += block.text
                case _Thinking():
                    choice.reasoning += block.thinking
                case _ToolUse():
                    arguments = msgspec.json.encode(block.input).decode()
                    choice.calls.append(Call(block.id, block.name, arguments))
        return choice, _usage(message.usage), [{"role": "assistant", "content": body["content"]}]


def _blocks(events: list[_Event]) -> list[Json]:
    blocks: list[Json] = []
    block: Json | None = None  # The open one.
    for event in (event for event in events if event.type.startswith("content_block_")):
        is_start = event.type == "content_block_start"
        is_in_order = event.index == len(blocks) and is_start == (block is None)
        require(is_in_order, "one block after another, numbered from 0", event)
        if block is None:
            block = event.content_block
        elif event.type == "content_block_delta":
            _extend(block, event.delta)
        else:
            blocks.append(_closed(block))
            block = None
    require(block is None, "a `content_block_stop` for each block", block)
    return blocks


def _extend(block: Json, delta: Json) -> None:
    kind, field = _DELTAS.get(str(delta.get("type")), ("", ""))
    fits = kind == block.get("type") and isinstance(delta.get(field), str)
    require(fits, f"a delta that fits a block of type {block.get('type')}", delta)
    block[field] = f"{block.get(field) or ''}{delta[field]}"


def _closed(block: Json) -> Json:
    if written := block.pop("partial_json", ""):
        try:
            block["input"] = msgspec.json.decode(written)
        except (msgspec.DecodeError, TypeError, RecursionError):
            block["input"] = {}  # A limit may cut it. Where a call is expected, that one fails.
    return block


def _usage(usage: _Usage) -> wire.Usage:
    cached = usage.cache_read_input_tokens or 0
    prompt = usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)
    total = prompt + usage.output_tokens
    return wire.Usage(prompt, usage.output_tokens, total, wire.TokenDetails(cached))
