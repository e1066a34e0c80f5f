"""What a request asks for, as small values that can be hashed and sent to another process."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from . import calls, json_text
from .expressions import Expr, pair, repeat, text
from .keywords import without_descriptions
from .refusals import Budget, refusal
from .schema import MAX_DEPTH, Schema

MAX_SCHEMA = 1024 * 1024  # Bytes of JSON, for all the schemas that a request's check reads.

_LEAD = repeat(text("\n"), 0, 2)  # What the template puts after `</think>`.
_TOO_DEEP = "it is nested too deeply"


class Spec(ABC):
    def check(self) -> None:
        """Raise Unsupported unless each strict schema can be enforced, and satisfied."""
        self.grammar()

    def grammar(self) -> Expr:
        return _grammar(self)

    @abstractmethod
    def _compile(self) -> Expr: ...


@dataclass(frozen=True, init=False)
class JsonAnswer(Spec):
    """A JSON value that fits the schema. None stands for any object."""

    schema: str
    is_strict: bool

    def __init__(self, schema: Any = None, is_strict: bool = True) -> None:
        object.__setattr__(self, "schema", _dump({"type": "object"} if schema is None else schema))
        object.__setattr__(self, "is_strict", is_strict)
        _check_text(self.schema)

    def _compile(self) -> Expr:
        schema = Schema(json.loads(self.schema), Budget(), self.is_strict)
        return pair(_LEAD, json_text.value(schema, schema.root, MAX_DEPTH))


@dataclass(frozen=True, init=False)
class ToolCalls(Spec):
    """Only calls if `required`. Else text with calls, where only strict tools are enforced."""

    tools: tuple[calls.Tool, ...]
    required: bool
    parallel: bool

    def __init__(self, tools: Iterable[Any], required: bool, parallel: bool) -> None:
        by_name = {}
        for index, tool in enumerate(tools):
            function = tool.get("function", tool) if isinstance(tool, dict) else None
            if not isinstance(function, dict) or not isinstance(function.get("name"), str):
                raise refusal("name", f"/tools/{index}", "a tool must be a function with a name")
            name, parameters = function["name"], function.get("parameters")
            is_strict = function.get("strict") is True
            schema = {} if parameters is None else parameters
            by_name[name] = calls.Tool(
                name, _dump(schema) if required or is_strict else None, is_strict
            )
        _check_text("".join(tool.schema or "" for tool in by_name.values() if tool.is_strict))
        object.__setattr__(self, "tools", tuple(by_name.values()))
        object.__setattr__(self, "required", required)
        object.__setattr__(self, "parallel", parallel)

    def _compile(self) -> Expr:
        if not self.tools:
            raise refusal("tools", "/tools", "at least one is needed")
        if self.required:
            return pair(_LEAD, calls.only_calls(self.tools, self.parallel))
        return calls.prose_and_calls(self.tools, self.parallel)


@lru_cache(maxsize=32)
def _grammar(spec: Spec) -> Expr:
    try:
        return spec._compile()
    except RecursionError:
        raise refusal("schema", "#", _TOO_DEEP) from None


def _dump(schema: Any) -> str:
    try:
        return json.dumps(without_descriptions(schema), ensure_ascii=False, separators=(",", ":"))
    except RecursionError:
        raise refusal("schema", "#", _TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise refusal("schema", "#", f"it is not JSON: {error}") from None


def _check_text(schemas: str) -> None:
    try:
        size = len(schemas.encode())
    except UnicodeEncodeError as error:
        raise refusal("schema", "#", f"it is not Unicode: {error}") from None
    if size > MAX_SCHEMA:
        why = f"it has {size} bytes without its descriptions, and the limit is {MAX_SCHEMA}"
        raise refusal("schema", "#", why)
