"""Tool calls in the chat template's markup."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from vllm._overlays.qwen3_output.schema import Parameters

from . import json_text, parser_rules
from .clauses import Parts, pointer_of
from .encodings import utf8, utf8_text
from .expressions import DEAD, EMPTY, Expr, both, either, lazy, pair, repeat, sequence, text
from .json_text import Member, any_order
from .language import Language, build_language, language
from .patterns import search
from .refusals import Budget, Unsupported, refusal
from .relaxing import outline
from .schema import MAX_DEPTH, Schema
from .shapes import Constant, Object, Shape, kind_of

MAX_FREE_NAME = 64  # Characters in the name of a parameter that no schema declares.

_VALUE_DEPTH = MAX_DEPTH - 1  # The arguments themselves are one level.
_END = text("</function>\n</tool_call>")


class Tool(NamedTuple):
    name: str
    schema: str | None  # As JSON. None leaves the arguments free.
    is_strict: bool


def only_calls(tools: Sequence[Tool], parallel: bool) -> Expr:
    call = pair(text("<tool_call>\n<function="), _from_the_name(tools))
    return pair(call, repeat(pair(text("\n"), call)) if parallel else EMPTY)


def prose_and_calls(tools: Sequence[Tool], parallel: bool) -> Expr:
    call = _from_the_name(tools)
    no_call, to_first = (language(e).encoded(utf8) for e in parser_rules.prose(starts_line=True))
    to_end, to_next = (language(e).encoded(utf8) for e in parser_rules.prose(starts_line=False))
    more = repeat(pair(to_next, call)) if parallel else EMPTY
    return either(no_call, sequence(to_first, call, more, to_end))


def _from_the_name(tools: Sequence[Tool]) -> Expr:
    budget = Budget()
    calls = []
    for name, schema, is_strict in tools:
        if not parser_rules.NAME.fullmatch(name):
            raise Unsupported(f"tool {name!r}: its name can't be written in a call")
        if schema is None:
            arguments = _free_arguments()
        elif is_strict:
            try:
                arguments = _Arguments(json.loads(schema), budget, is_strict=True).written()
            except Unsupported as error:
                raise Unsupported(f"tool {name!r}: {error}") from None
        else:  # A tool that isn't strict is never refused, so read it only once it is called.
            arguments = lazy(_relaxed_arguments, schema)
        calls.append(pair(utf8_text(f"{name}>\n"), arguments))
    return either(*calls)


@lru_cache(maxsize=256)
def _relaxed_arguments(schema: str) -> Expr:
    """As much of the schema as can be enforced, or else its outline, or else nothing."""
    with contextlib.suppress(Unsupported, RecursionError):
        return _Arguments(json.loads(schema), Budget(), is_strict=False).written()
    with contextlib.suppress(Unsupported, RecursionError):
        root = json.loads(schema)
        parameters, budget = Parameters(root), Budget()
        budget.spend(len(parameters.names) * len(parameters.owners), "properties", "#")
        if names := sorted(filter(parser_rules.NAME.fullmatch, parameters.names)):
            plain = outline(root, {name: parameters.types(name) for name in names})
            return _Arguments(plain, budget, is_strict=True).written()
    return _free_arguments()


def _parameter(name: Expr, value: Expr) -> Expr:
    return sequence(text("<parameter="), name, text(">\n"), value, text("\n</parameter>\n"))


def _free_names() -> Expr:
    return search(r"^[^<>\s]([^<>\n]*[^<>\s])?$")


def _free_arguments() -> Expr:
    name = language(_free_names(), 0, MAX_FREE_NAME).encoded(utf8)
    value = language(parser_rules.raw_strings(parser_rules.STRING_ONLY)).encoded(utf8)
    return pair(repeat(_parameter(name, value)), _END)


class _Arguments:
    def __init__(self, root: Any, budget: Budget, is_strict: bool) -> None:
        self._parameters = Parameters(root)
        self._budget = budget
        self._schema = Schema(root, budget, is_strict, parser_rules.INSIDE_A_VALUE)

    def written(self) -> Expr:
        shapes = self._schema.shapes(self._schema.root, MAX_DEPTH)
        objects = [shape for shape in shapes if isinstance(shape, Object)]
        if not objects:
            raise refusal("type", "#", "a tool's parameters must be an object")
        # A member that can't be written is refused, so none of these is DEAD.
        return either(
            *(
                lazy(any_order, tuple(self._members(shape)), shape.required, EMPTY, _END)
                for shape in objects
            )
        )

    def _members(self, shape: Object) -> Iterator[Member]:
        for name, parts in shape.members.items():
            if not parser_rules.NAME.fullmatch(name):
                raise refusal("properties", "#", f"{name!r} can't be written as a parameter's name")
            yield Member(name, _parameter(utf8_text(name), self._value(name, parts)))
        # A tool that says nothing of parameters takes none.
        if shape.other_names and shape.other_values:
            names = either(*(self._other_names(shape, names) for names in shape.other_names))
            yield Member(None, _parameter(names, self._value(None, shape.other_values)))

    def _other_names(self, shape: Object, names: Language) -> Expr:
        expr = both(names.expr, _free_names())
        most = MAX_FREE_NAME if names.most is None else min(names.most, MAX_FREE_NAME)
        found = build_language(expr, names.least, most, self._budget, "additionalProperties", "#")
        # The parser would give a name that another branch declares that branch's types.
        return found.encoded(utf8, without={*shape.members, *self._parameters.names})

    def _value(self, name: str | None, parts: Parts) -> Expr:
        pointer = pointer_of(parts)
        shapes = self._schema.shapes(parts, _VALUE_DEPTH)
        self._budget.spend(len(shapes) + len(self._parameters.owners), "properties", pointer)
        types = self._parameters.types(name)
        value = either(*(self._written(shape, types, pointer) for shape in shapes))
        if shapes and value is DEAD:
            why = f"a parameter is read as {' or '.join(sorted(types))}, and no such value fits"
            raise refusal("type", pointer, why)
        return value

    def _written(self, shape: Shape, types: frozenset[str], pointer: str) -> Expr:
        if isinstance(shape, Language):
            expr = both(shape.expr, parser_rules.raw_strings(types))
            found = build_language(expr, shape.least, shape.most, self._budget, "pattern", pointer)
            return found.encoded(utf8)
        if isinstance(shape, Constant) and isinstance(shape.value, str):
            strings = build_language(
                parser_rules.raw_strings(types), 0, None, self._budget, "enum", pointer
            )
            return utf8_text(shape.value) if shape.value in strings else DEAD
        kind = kind_of(shape)
        if kind not in types and not (kind == "integer" and "number" in types):
            return DEAD
        as_json = json_text.written(self._schema, shape, _VALUE_DEPTH)
        # Beside a string, the parser takes None for a word.
        if isinstance(shape, Constant) and not (kind == "null" and "string" in types):
            return either(as_json, text(str(shape.value)))
        return as_json
