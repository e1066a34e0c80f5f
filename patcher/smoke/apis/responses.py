"""OpenAI's Responses API, as far as its SDK and Codex rely on it."""

from itertools import pairwise
from typing import Literal

from msgspec import Struct

from patcher.client import wire
from patcher.client.wire import Count, Json, Name
from patcher.smoke.answers import Call, Choice
from patcher.smoke.apis.base import Api, require

_ENDINGS = ("response.completed", "response.incomplete")
_WRITING = ("response.output_text.delta", "response.function_call_arguments.delta")


class _Part(Struct):
    type: Name
    text: str = ""


class _Message(Struct, tag="message"):
    role: Literal["assistant"]
    content: list[_Part]


class _Reasoning(Struct, tag="reasoning"):
    summary: list[_Part]  # Codex drops an item that has none.
    content: list[_Part] | None = None


class _FunctionCall(Struct, tag="function_call"):
    call_id: Name
    name: Name
    arguments: str


_Item = _Message | _Reasoning | _FunctionCall


class _Usage(Struct):
    input_tokens: Count
    output_tokens: Count
    total_tokens: Count
    input_tokens_details: wire.TokenDetails | None = None
    output_tokens_details: wire.TokenDetails | None = None


class _Response(Struct):
    id: Name
    object: Literal["response"]
    status: Literal["completed", "incomplete"]
    output: list[_Item]
    usage: _Usage


class _Event(Struct):
    type: str
    sequence_number: Count
    output_index: Count | None = None
    delta: str = ""
    item: Json = {}
    response: Json = {}


class _Done(Struct):
    item: _Item


class ResponsesApi(Api):
    path, format = "/v1/responses", "the Responses API's format"
    conversation, limit = "input", "max_output_tokens"

    def tool(self, function: Json) -> Json:
        return {"type": "function", **function}

    def results(self, calls: list[Call], text: str) -> list[Json]:
        return [{"type": "function_call_output", "call_id": c.id, "output": text} for c in calls]

    def assemble(self, events: list[Json]) -> Json:
        """Codex takes the items from their own events, and not from the last."""
        steps = [self.shaped(event, _Event, "an event") for event in events]
        require(
            steps and steps[0].type == "response.created", "`response.created` first", steps[:1]
        )
        require(steps[-1].type in _ENDINGS, "`response.completed` last", events[-1])
        for before, step in pairwise(steps):
            require(before.sequence_number < step.sequence_number, "rising sequence numbers", step)
        last = steps[-1].response
        require(last.get("id") == steps[0].response.get("id"), "one id in a stream", last)
        items = self._items(steps)
        listed = self.shaped(last, _Response, "a response").output
        rule = "an `output_item.done` for each item of the response"
        require(len(items) == len(listed), rule, items)
        return {**last, "output": items}

    def _items(self, steps: list[_Event]) -> list[Json]:
        items, written = [], dict[int | None, str]()
        for step in steps:
            if step.type == "response.output_item.added":
                written[step.output_index] = ""
            elif step.output_index is not None:
                require(step.output_index in written, "`output_item.added` to open an item", step)
                written[step.output_index] += step.delta if step.type in _WRITING else ""
            if step.type == "response.output_item.done":
                item = self.shaped({"item": step.item}, _Done, "an item").item
                deltas = written.pop(step.output_index, "")
                is_whole = isinstance(item, _Reasoning) or deltas in ("", _text(item))
                require(is_whole, f"the item that its deltas make: {deltas}", step.item)
                items.append(step.item)
        return items

    def interpret(self, body: Json) -> tuple[Choice, wire.Usage, list[Json]]:
        response, choice = self.shaped(body, _Response, "a response"), Choice()
        for item in response.output:
            match item:
                case _Message():
                    choice.content += _text(item)
                case _Reasoning():
                    choice.reasoning += _text(item)
                case _FunctionCall():
                    choice.calls.append(Call(item.call_id, item.name, item.arguments))
        ending = "tool_calls" if choice.calls else "stop"
        choice.finish = "length" if response.status == "incomplete" else ending
        used = response.usage
        counts = used.input_tokens, used.output_tokens, used.total_tokens
        usage = wire.Usage(*counts, used.input_tokens_details, used.output_tokens_details)
        return choice, usage, body["output"]


def _text(item: _Item) -> str:
    if isinstance(item, _FunctionCall):
        return item.arguments
    parts = item.content or (item.summary if isinstance(item, _Reasoning) else [])
    return "".join(part.text for part in parts)
