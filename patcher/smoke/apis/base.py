"""What smoke must know of an API, and what the two have in common."""

from abc import ABC, abstractmethod
from typing import TypeVar

import msgspec

from patcher.client import wire
from patcher.client.faults import Fault
from patcher.client.http import Request, Response
from patcher.client.wire import Json
from patcher.smoke.answers import Answer, Call, Choice, check_usage
from patcher.smoke.events import read_named_events
from patcher.smoke.suite import Step

_Shape = TypeVar("_Shape")


class _Typed(msgspec.Struct):
    type: wire.Name


class Api(ABC):
    path: str
    format: str  # For messages: "a response in {format}".
    conversation: str  # The field that holds it.
    limit: str  # The field that limits the answer's tokens.

    def request(self, chat: Json, step: Step, before: Answer | None) -> Json:
        """`chat` has the messages that open the check, its tools and its limit as a chat would."""
        fields = dict(chat)
        turns = fields.pop("messages", [])
        if step.continues and before:
            turns = [*before.request.fields[self.conversation], *before.turn]
        if step.ask:
            turns = [*turns, {"role": "user", "content": step.ask}]
        elif step.tool_result and before:
            turns = [*turns, *self.results(before.calls_to_answer(), step.tool_result)]
        if "max_tokens" in fields:
            fields[self.limit] = fields.pop("max_tokens")
        if isinstance(tools := fields.get("tools"), list):
            fields["tools"] = [self.tool(t["function"]) if _is_chats(t) else t for t in tools]
        return {self.conversation: turns, **fields}

    def read(self, request: Request, response: Response) -> Answer:
        if request.fields.get("stream"):
            body = self.assemble([self._event(*event) for event in read_named_events(response)])
        else:
            body = wire.decode(response.data, Json, "a response", self.format)
        choice, usage, turn = self.interpret(body)
        if len({call.id for call in choice.calls}) < len(choice.calls):
            raise Fault("a new id for each call", str(choice))
        answer = Answer(request, [choice], usage, turn)
        check_usage(answer, request.fields.get(self.limit))
        return answer

    def shaped(self, value: Json, shape: type[_Shape], what: str) -> _Shape:
        return wire.decode(msgspec.json.encode(value), shape, what, self.format)

    def _event(self, name: str, data: bytes) -> Json:
        kind = wire.decode(data, _Typed, "an event", self.format).type
        if name != kind:
            raise Fault(f"the line `event: {kind}` before its data", name or "no such line")
        return wire.decode(data, Json, "an event", self.format)

    @abstractmethod
    def tool(self, function: Json) -> Json: ...

    @abstractmethod
    def results(self, calls: list[Call], text: str) -> list[Json]: ...

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json:
        """The whole response that a stream amounts to."""

    @abstractmethod
    def interpret(self, body: Json) -> tuple[Choice, wire.Usage, list[Json]]:
        """The last is what a client sends back as the assistant's turn."""


def require(holds: object, rule: str, came: object) -> None:
    if not holds:
        raise Fault(rule, msgspec.json.encode(came).decode())


def _is_chats(tool: object) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("function"), dict)
