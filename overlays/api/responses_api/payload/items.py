"""The items of a response's output. Each yields its own events as it is written."""

from __future__ import annotations

import contextlib
import json
import re
import uuid
from collections.abc import Iterator
from typing import Any

from .tools import INPUT, Json, Offer

_FIRST_VALUE = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*"')
# As much of a JSON string as can be decoded: no half of an escape, nor of a surrogate pair.
_DECODABLE = re.compile(r'(?:[^"\\]+|\\[^u]|\\u(?![dD][89abAB])\w{4}|\\u\w{4}\\u\w{4})*')


class Item:
    id_prefix: str

    def __init__(self, index: int) -> None:
        self.index, self.id = index, f"{self.id_prefix}_{uuid.uuid4().hex}"
        self.status = "in_progress"
        self._pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def as_json(self) -> Json:
        raise NotImplementedError

    def begin(self) -> Iterator[Json]:
        yield self._whole("added")

    def write(self, text: str) -> Iterator[Json]:
        self._pieces.append(text)
        return self._deltas(text)

    def end(self, status: str) -> Iterator[Json]:
        self.status = status
        yield from self._endings()
        yield self._whole("done")

    def _deltas(self, text: str) -> Iterator[Json]:
        return iter(())

    def _endings(self) -> Iterator[Json]:
        return iter(())

    def _whole(self, moment: str) -> Json:
        kind = f"response.output_item.{moment}"
        return {"type": kind, "output_index": self.index, "item": self.as_json()}

    def _event(self, kind: str, **fields: Any) -> Json:
        return {
            "type": f"response.{kind}",
            "item_id": self.id,
            "output_index": self.index,
            **fields,
        }


class Reasoning(Item):
    """It streams as a summary: the specifications differ on the name of the raw text's event."""

    id_prefix = "rs"

    def as_json(self) -> Json:
        item = {"type": "reasoning", "id": self.id, "summary": []}
        if not self._pieces:
            return item
        raw = {"type": "reasoning_text", "text": self.text}
        return {**item, "summary": [self._part()], "content": [raw]}

    def begin(self) -> Iterator[Json]:
        yield from super().begin()
        yield self._event("reasoning_summary_part.added", summary_index=0, part=self._part())

    def _deltas(self, text: str) -> Iterator[Json]:
        yield self._event("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _endings(self) -> Iterator[Json]:
        yield self._event("reasoning_summary_text.done", summary_index=0, text=self.text)
        yield self._event("reasoning_summary_part.done", summary_index=0, part=self._part())

    def _part(self) -> Json:
        return {"type": "summary_text", "text": self.text}


class Message(Item):
    id_prefix = "msg"

    def as_json(self) -> Json:
        item = {"type": "message", "id": self.id, "status": self.status, "role": "assistant"}
        return {**item, "content": [self._part()] if self._pieces else []}

    def begin(self) -> Iterator[Json]:
        yield from super().begin()
        yield self._event("content_part.added", content_index=0, part=self._part())

    def _deltas(self, text: str) -> Iterator[Json]:
        yield self._event("output_text.delta", content_index=0, delta=text, logprobs=[])

    def _endings(self) -> Iterator[Json]:
        yield self._event("output_text.done", content_index=0, text=self.text, logprobs=[])
        yield self._event("content_part.done", content_index=0, part=self._part())

    def _part(self) -> Json:
        return {"type": "output_text", "text": self.text, "annotations": [], "logprobs": []}


class Call(Item):
    """Its text is the JSON object of the arguments, which stays open if a limit cuts it."""

    def __init__(self, index: int, call_id: str, offer: Offer) -> None:
        super().__init__(index)
        self._call_id, self._offer = call_id, offer

    def arguments(self) -> Json | None:
        """None until the object is whole."""
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(self.text)
            return value if isinstance(value, dict) else None
        return None

    def _head(self, kind: str) -> Json:
        return {"type": kind, "id": self.id, "status": self.status, "call_id": self._call_id}

    def _names(self) -> Json:
        name, namespace = self._offer.tool.name, self._offer.namespace
        return {"name": name, "namespace": namespace} if namespace else {"name": name}


class FunctionCall(Call):
    id_prefix = "fc"

    def as_json(self) -> Json:
        return {**self._head("function_call"), **self._names(), "arguments": self.text}

    def _deltas(self, text: str) -> Iterator[Json]:
        yield self._event("function_call_arguments.delta", delta=text)

    def _endings(self) -> Iterator[Json]:
        name = self._offer.tool.name
        yield self._event("function_call_arguments.done", name=name, arguments=self.text)


class CustomCall(Call):
    id_prefix = "ctc"
    _unsent, _has_begun = "", False

    def as_json(self) -> Json:
        return {**self._head("custom_tool_call"), **self._names(), "input": self._input()}

    def _deltas(self, text: str) -> Iterator[Json]:
        """Decode the first string of the object as it comes."""
        self._unsent += text
        if not self._has_begun and (opening := _FIRST_VALUE.match(self._unsent)):
            self._unsent, self._has_begun = self._unsent[opening.end() :], True
        if self._has_begun and (found := _DECODABLE.match(self._unsent)) and found[0]:
            self._unsent = self._unsent[found.end() :]
            delta = json.loads(f'"{found[0]}"', strict=False)
            yield self._event("custom_tool_call_input.delta", delta=delta)

    def _endings(self) -> Iterator[Json]:
        yield self._event("custom_tool_call_input.done", input=self._input())

    def _input(self) -> str:
        """A model may name the one parameter as it likes. With more, the tool gets the JSON."""
        arguments = self.arguments() or {INPUT: ""}
        [value, *others] = arguments.values()
        return value if isinstance(value, str) and not others else self.text


class SearchCall(Call):
    id_prefix = "tsc"

    def as_json(self) -> Json:
        arguments = self.arguments() or {}
        return {**self._head("tool_search_call"), "execution": "client", "arguments": arguments}


CALLS: dict[str, type[Call]] = {
    "function": FunctionCall,
    "custom": CustomCall,
    "tool_search": SearchCall,
}
