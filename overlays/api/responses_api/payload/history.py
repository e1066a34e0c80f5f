"""The items of `input` as a chat's messages. One turn of the assistant is spread over several."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from . import protocol
from .protocol import CustomCall, FunctionCall, ImagePart, Message, ReasoningItem, SearchCall
from .tools import INPUT, Json, flat_name, offers_in


def chat_messages(items: Iterable[protocol.Item]) -> Iterator[Json]:
    turn, results = _Turn(), []
    for item in items:
        if result := _result(item):
            results.append(result)
        elif isinstance(item, (protocol.HostedCall, protocol.MoreTools)):
            continue
        else:
            if results or not turn.goes_on_with(item):
                yield from turn.messages(results)
                turn, results = _Turn(), []
            if isinstance(item, Message) and item.role != "assistant":
                yield {"role": item.role, "content": _content(item.content)}
            else:
                turn.add(item)
    yield from turn.messages(results)


@dataclass
class _Turn:
    """What the model wrote in one go: reasoning, then text and calls."""

    reasoning: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    calls: list[Json] = field(default_factory=list)

    def goes_on_with(self, item: protocol.Item) -> bool:
        if isinstance(item, ReasoningItem):
            return not (self.texts or self.calls)
        if isinstance(item, Message):
            return item.role == "assistant" and (bool(self.calls) or not self.texts)
        return True

    def add(self, item: protocol.Item) -> None:
        if isinstance(item, ReasoningItem):
            self.reasoning += [part.text for part in item.content or item.summary]
        elif isinstance(item, Message):
            if not isinstance(text := _content(item.content), str):
                raise ValueError("A message of the assistant can't hold an image.")
            self.texts.append(text)
        elif isinstance(item, (FunctionCall, CustomCall, SearchCall)):
            self.calls.append({"id": item.call_id, "type": "function", "function": _function(item)})

    def messages(self, results: list[Json]) -> Iterator[Json]:
        if self.reasoning or self.texts or self.calls:
            yield {
                "role": "assistant",
                "content": "".join(self.texts),
                "reasoning_content": "\n\n".join(self.reasoning) or None,
                "tool_calls": self.calls or None,
            }
        # The template shows no ids, so only their order tells the model which result is whose.
        places = {call["id"]: place for place, call in enumerate(self.calls)}
        yield from sorted(results, key=lambda one: places.get(one["tool_call_id"], len(places)))


def _function(call: protocol.Call) -> Json:
    if isinstance(call, SearchCall):
        return {"name": "tool_search", "arguments": call.arguments}
    arguments = {INPUT: call.input} if isinstance(call, CustomCall) else call.arguments
    return {"name": flat_name(call.namespace, call.name), "arguments": arguments}


def _result(item: protocol.Item) -> Json | None:
    if isinstance(item, protocol.CallOutput):
        content = _content(item.output)
    elif isinstance(item, protocol.MoreTools) and item.type == "tool_search_output":
        content = json.dumps(
            [one.as_function() for one in offers_in(item.tools)], ensure_ascii=False
        )
    else:
        return None
    return {"role": "tool", "tool_call_id": item.call_id, "content": content}


def _content(content: protocol.Content) -> str | list[Json]:
    """Texts are joined here, since releases differ in what they put between parts."""
    if isinstance(content, str):
        return content
    texts = [part.text for part in content if not isinstance(part, ImagePart)]
    return "\n".join(texts) if len(texts) == len(content) else list(map(_part, content))


def _part(part: Any) -> Json:
    if isinstance(part, ImagePart):
        return {"type": "image_url", "image_url": {"url": part.image_url}}
    return {"type": "text", "text": part.text}
