"""A request's tools of every kind, as the plain functions that a chat offers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from . import protocol
from .protocol import CustomTool, FunctionTool, ToolChoice, ToolName, ToolSearch

Json = dict[str, Any]

INPUT = "input"  # The one parameter of the function that stands for a custom tool.
_TEXT_ONLY = {"type": "object", "properties": {INPUT: {"type": "string"}}, "required": [INPUT]}


class Offer(NamedTuple):
    tool: FunctionTool | CustomTool | ToolSearch
    namespace: str | None = None
    preface: str | None = None  # A namespace's description, which only its first tool carries.

    @property
    def name(self) -> str:
        return flat_name(self.namespace, self.tool.name)

    def as_function(self) -> Json:
        tool, notes = self.tool, [self.preface, self.tool.description]
        if isinstance(tool, CustomTool) and (grammar := tool.format).definition:
            notes.append(f"`{INPUT}` follows this {grammar.syntax} grammar:\n{grammar.definition}")
        fields = {
            "name": self.name,
            "description": "\n\n".join(filter(None, notes)),
            "parameters": _TEXT_ONLY if isinstance(tool, CustomTool) else tool.parameters,
            "strict": isinstance(tool, FunctionTool) and tool.strict,
        }
        return {"type": "function", "function": {k: v for k, v in fields.items() if v}}


def flat_name(namespace: str | None, name: str) -> str:
    return f"{namespace}.{name}" if namespace else name


def offers_in(tools: Iterable[protocol.Tool]) -> Iterator[Offer]:
    for tool in tools:
        if isinstance(tool, protocol.Namespace):
            about = tool.description and f"About all tools of {tool.name}: {tool.description}"
            for place, member in enumerate(tool.tools):
                yield Offer(member, tool.name, None if place else about)
        elif not isinstance(tool, protocol.HostedTool):
            yield Offer(tool)


class Toolbox:
    """The tools of `tools`, and those that items of `input` add."""

    def __init__(self, request: protocol.ResponsesRequest) -> None:
        self._offers: dict[str, Offer] = {}
        self._declared = self._add(request.tools)
        for item in request.items:
            if isinstance(item, protocol.MoreTools):
                names = self._add(item.tools)
                if item.type == "additional_tools":
                    self._declared |= names

    def functions(self, *, declared: bool = True) -> list[Json]:
        """Those that the client declared, or else those that only a search has found."""
        offers = self._offers.items()
        return [one.as_function() for name, one in offers if (name in self._declared) == declared]

    def called(self, name: str) -> Offer:
        """The tool that the model means. A name that no tool has is passed on as a function's."""
        return self._find(name) or Offer(FunctionTool.model_construct(type="function", name=name))

    def chat_choice(self, choice: str | ToolChoice) -> str | Json:
        if isinstance(choice, str):
            return choice
        if choice.type != "allowed_tools":
            if names := self._chosen(choice):
                return _named(names[0]) if len(names) == 1 else _allowing(names, "required")
            raise ValueError(f"`tool_choice` forces {choice.type}, which this server can't run.")
        names = [name for allowed in choice.tools for name in self._chosen(allowed)]
        return "none" if choice.mode == "none" else _allowing(names, choice.mode)

    def _add(self, tools: Iterable[protocol.Tool]) -> set[str]:
        offers = list(offers_in(tools))
        for offer in offers:
            if self._offers.get(offer.name, offer).namespace != offer.namespace:
                raise ValueError(f"Two tools would both be called {offer.name}. Rename one.")
            self._offers[offer.name] = offer
        return {offer.name for offer in offers}

    def _chosen(self, choice: ToolName) -> list[str]:
        """The functions that a choice stands for. A hosted tool has none."""
        if choice.type == "tool_search":
            return [choice.type] if choice.type in self._offers else []
        if choice.type == "namespace":
            found = [offer for offer in self._offers.values() if offer.namespace == choice.name]
        elif choice.type in ("function", "custom"):
            offer = self._find(flat_name(choice.namespace, choice.name or ""))
            found = [offer] if offer else []
        else:
            return []
        if not (found and choice.name):
            raise ValueError(f"`tool_choice` names {choice.name}, which is not in `tools`.")
        return [offer.name for offer in found]

    def _find(self, name: str) -> Offer | None:
        """A name may lack its namespace, if only one tool has it."""
        if name in self._offers:
            return self._offers[name]
        alike = [offer for offer in self._offers.values() if offer.tool.name == name]
        return alike[0] if len(alike) == 1 else None


def _named(name: str) -> Json:
    return {"type": "function", "function": {"name": name}}


def _allowing(names: list[str], mode: str) -> Json:
    allowed = {"mode": mode, "tools": list(map(_named, names))}
    return {"type": "allowed_tools", "allowed_tools": allowed}
