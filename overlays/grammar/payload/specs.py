"""What a request asks for, as small values that can be hashed and sent to another process."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from . import calls, json_text
from .budget import Budget
from .errors import refusal
from .expressions import Expr, pair, repeat, text
from .schema import MAX_DEPTH, Schema

MAX_SCHEMA = 1024 * 1024  # Bytes of JSON, for all of a request's schemas together.

_LEAD = repeat(text("\n"), 0, 2)  # What the template puts after `</think>`.
_TOO_DEEP = "it is nested too deeply"


class Spec(ABC):
    def check(self) -> None:
        """Raise Unsupported unless all of it can be enforced, and something satisfies it."""
        self.grammar()

    def grammar(self) -> Expr:
        return _grammar(self)

    @abstractmethod
    def _compile(self) -> Expr: ...


@dataclass(frozen=True, init=False)
class JsonAnswer(Spec):
    """A JSON value that fits the schema. None stands for any object."""

    schema: str

    def __init__(self, schema: Any = None) -> None:
        object.__setattr__(self, "schema", _dump({"type": "object"} if schema is None else schema))

    def _compile(self) -> Expr:
        schema = Schema(json.loads(self.schema), Budget())
        return pair(_LEAD, json_text.value(schema, schema.root, MAX_DEPTH))


@dataclass(frozen=True, init=False)
class ToolCalls(Spec):
    """If `required`, calls alone. If not, prose with calls, and only strict tools are enforced."""

    schemas: str
    required: bool
    parallel: bool

    def __init__(self, tools: Iterable[Any], required: bool, parallel: bool) -> None:
        schemas: dict[str, Any] = {}
        for index, tool in enumerate(tools):
            function = tool.get("function", tool) if isinstance(tool, dict) else None
            if not isinstance(function, dict) or not isinstance(function.get("name"), str):
                raise refusal("name", f"/tools/{index}", "a tool must be a function with a name")
            parameters = function.get("parameters")
            is_enforced = required or function.get("strict") is True
            schema = {} if parameters is None else parameters
            schemas[function["name"]] = schema if is_enforced else None
        object.__setattr__(self, "schemas", _dump(schemas))
        object.__setattr__(self, "required", required)
        object.__setattr__(self, "parallel", parallel)

    def _compile(self) -> Expr:
        schemas = json.loads(self.schemas)
        if not schemas:
            raise refusal("tools", "/tools", "at least one is needed")
        if self.required:
            return pair(_LEAD, calls.only_calls(schemas, self.parallel))
        return calls.prose_and_calls(schemas, self.parallel)


@lru_cache(maxsize=32)
def _grammar(spec: Spec) -> Expr:
    try:
        return spec._compile()
    except RecursionError:
        raise refusal("schema", "#", _TOO_DEEP) from None


def _dump(schema: Any) -> str:
    try:
        dumped = json.dumps(schema, ensure_ascii=False, separators=(",", ":"))
        size = len(dumped.encode())
    except RecursionError:
        raise refusal("schema", "#", _TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise refusal("schema", "#", f"it is not JSON in Unicode: {error}") from None
    if size > MAX_SCHEMA:
        raise refusal("schema", "#", f"it has {size} bytes, and the limit is {MAX_SCHEMA}")
    return dumped
