"""What a clause comes to: for each type that it allows, the values that may be written."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Union

from vllm._overlays.qwen3_output.schema import JSON_TYPES, implied_types, listed

from .clauses import Document, Parts, distinct, pointer_of
from .expressions import Expr, both
from .formats import FORMATS
from .keywords import TYPES
from .language import Language, build_language
from .numerals import MAX_INTEGER
from .patterns import BadPattern, search
from .refusals import Unsupported, refusal

MAX_MEMBERS = 1024  # Of one object.


@dataclass(frozen=True, eq=False)
class Constant:
    value: str | float | bool | None


@dataclass(frozen=True, eq=False)
class Integer:
    low: int
    high: int


@dataclass(frozen=True, eq=False)
class Float:
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Array:
    prefix: tuple[Parts, ...]
    rest: Parts
    least: int
    most: int | None

    def item(self, index: int) -> Parts:
        return self.prefix[index] if index < len(self.prefix) else self.rest


@dataclass(frozen=True, eq=False)
class Object:
    members: dict[str, Parts]
    required: frozenset[str]
    other_names: tuple[Language, ...]  # Undeclared names that may be written, besides `members`.
    other_values: Parts


Shape = Union[Constant, Integer, Float, Language, Array, Object]

_KINDS = {Integer: "integer", Float: "number", Language: "string", Array: "array", Object: "object"}


def kind_of(shape: Shape) -> str:
    if not isinstance(shape, Constant):
        return _KINDS[type(shape)]
    is_whole = isinstance(shape.value, float) and shape.value.is_integer()
    return "integer" if is_whole else JSON_TYPES[type(shape.value)]


def stated_types(parts: Parts) -> frozenset[str]:
    types = TYPES
    for stated in map(listed, _values(parts, "type")):
        types &= {*stated, "integer"} if "number" in stated else {*stated}
    return types


def fits_bounds(parts: Parts, low: float, high: float) -> bool:
    """Whether each bound is met by some number from `low` to `high`."""
    return all(
        (operator.lt if exclusive else operator.le)(sign * bound, sign * number)
        for sign, number in ((1, high), (-1, low))
        for bound, exclusive in _bounds(parts, sign)
    )


class ShapeBuilder:
    """`strings` is a condition on every string and name, beside the schema's own."""

    def __init__(self, document: Document, strings: Expr) -> None:
        self._document = document
        self._strings, self._budget = strings, document.budget

    def shapes(self, parts: Parts) -> Iterator[Shape]:
        types = stated_types(parts)
        if any(part.scalars is not None for part in parts):
            yield from self._constants(parts, types)
            return
        if not _values(parts, "type"):  # Whoever lists properties means an object.
            meant = [kind for part in parts for kind in implied_types(part.body)]
            types = frozenset([*meant, "integer"] if "number" in meant else meant) or TYPES
        if "null" in types:
            yield Constant(None)
        if "boolean" in types:
            yield from (Constant(True), Constant(False))
        if "integer" in types:
            low, high = _lowest_integer(parts, 1), -_lowest_integer(parts, -1)
            yield from [Integer(low, high)] if low <= high else []
        if "number" in types:
            first, last = _lowest_float(parts, 1), -_lowest_float(parts, -1)
            yield from [Float(first, last)] if first <= last else []
        if "string" in types and not (strings := self._language(parts)).is_empty:
            yield strings
        if "array" in types:
            yield from self._array(parts)
        if "object" in types:
            yield from self._object(parts)

    def _constants(self, parts: Parts, types: frozenset[str]) -> Iterator[Constant]:
        first, *others = (part.scalars for part in parts if part.scalars is not None)
        self._budget.spend(len(first) * len(parts), "enum", parts[0].pointer)
        strings = self._language(parts)
        for key, value in first.items():
            kind = kind_of(Constant(value))
            if (
                kind in types
                and all(key in other for other in others)
                and (kind != "string" or value in strings)
                and (kind not in ("integer", "number") or fits_bounds(parts, value, value))
            ):
                yield Constant(value)

    def _language(self, parts: Parts) -> Language:
        try:
            return self._exact_language(parts)
        except Unsupported:
            if self._document.is_strict:
                raise
        counts, pointer = _counts(parts, "Length"), pointer_of(parts)
        return build_language(self._strings, *counts, self._budget, "minLength", pointer)

    def _exact_language(self, parts: Parts) -> Language:
        conditions = [search(FORMATS[name]) for name in _values(parts, "format") if name in FORMATS]
        keyword, pointer = "minLength", pointer_of(parts)
        for part in parts:
            if "pattern" in part.body:
                keyword, pointer = "pattern", part.pointer
                self._budget.spend(len(part.body[keyword]), keyword, pointer)
                try:
                    conditions.append(search(part.body[keyword]))
                except BadPattern as error:
                    raise refusal(keyword, pointer, str(error)) from None
        expr = both(self._strings, *conditions)
        return build_language(expr, *_counts(parts, "Length"), self._budget, keyword, pointer)

    def _array(self, parts: Parts) -> Iterator[Array]:
        child = self._document.child
        layouts = []
        for part in parts:
            is_draft_7 = isinstance(part.body.get("items"), list)
            head, tail = ("items", "additionalItems") if is_draft_7 else ("prefixItems", "items")
            if is_draft_7 and "prefixItems" in part.body:
                raise refusal("items", part.pointer, "beside prefixItems it must be one schema")
            prefix = [(child(part, head, n),) for n in range(len(part.body.get(head, ())))]
            layouts.append((prefix, (child(part, tail),) if tail in part.body else ()))
        length = max((len(prefix) for prefix, _ in layouts), default=0)
        self._budget.spend(length * len(parts), "prefixItems", pointer_of(parts))
        items = [
            distinct(p for first, rest in layouts for p in (first[n] if n < len(first) else rest))
            for n in range(length + 1)
        ]
        least, most = _counts(parts, "Items")
        if most is None or least <= most:
            yield Array(tuple(items[:-1]), items[-1], least, most)

    def _object(self, parts: Parts) -> Iterator[Object]:
        pointer = pointer_of(parts)
        declared = [name for properties in _values(parts, "properties") for name in properties]
        required = [name for names in _values(parts, "required") for name in names]
        constants, languages = self._names(parts)
        other_values = self._member(parts, None)
        is_open = bool(other_values or not declared)
        is_open &= False not in _values(parts, "additionalProperties")

        names = dict.fromkeys([*declared, *required, *(constants if is_open else ())])
        if len(names) > MAX_MEMBERS:
            raise refusal("properties", pointer, f"there are over {MAX_MEMBERS}")
        self._budget.spend(len(names) * (len(parts) + len(languages)), "properties", pointer)
        members = {
            name: self._member(parts, name)
            for name in names
            if name in constants or any(name in language for language in languages)
        }
        if all(name in members for name in required):
            other_names = tuple(languages) if is_open else ()
            yield Object(members, frozenset(required), other_names, other_values)

    def _member(self, parts: Parts, name: str | None) -> Parts:
        found = []
        for part in parts:
            if name in part.body.get("properties", ()):
                found.append(self._document.child(part, "properties", name))
            elif "additionalProperties" in part.body:
                found.append(self._document.child(part, "additionalProperties"))
        return distinct(found)

    def _names(self, parts: Parts) -> tuple[dict[str, None], list[Language]]:
        """What `propertyNames` allows: single names, and whole sets of them."""
        document = self._document
        rules = [document.child(p, "propertyNames") for p in parts if "propertyNames" in p.body]
        constants: dict[str, None] = {}
        languages = []
        for clause, excluded in document.clauses(tuple(rules)):
            if excluded:
                raise refusal("oneOf", pointer_of(clause), "in propertyNames, use anyOf")
            types = stated_types(clause) & {"string"}
            if any(part.scalars is not None for part in clause):
                constants.update((str(c.value), None) for c in self._constants(clause, types))
            elif types:
                languages.append(self._language(clause))
        return constants, languages


def _values(parts: Parts, keyword: str) -> list[Any]:
    return [part.body[keyword] for part in parts if keyword in part.body]


def _counts(parts: Parts, of: str) -> tuple[int, int | None]:
    least = max(map(int, _values(parts, f"min{of}")), default=0)
    return least, min(map(int, _values(parts, f"max{of}")), default=None)


def _bounds(parts: Parts, sign: int) -> Iterator[tuple[float, bool]]:
    """The lower bounds, or with a sign of -1 the upper, and whether each is exclusive."""
    name = "Minimum" if sign > 0 else "Maximum"
    for part in parts:
        exclusive = part.body.get(f"exclusive{name}", False)
        if name.lower() in part.body:
            yield part.body[name.lower()], exclusive is True
        if not isinstance(exclusive, bool):
            yield exclusive, True


def _lowest_integer(parts: Parts, sign: int) -> int:
    lowest = -MAX_INTEGER
    for bound, exclusive in _bounds(parts, sign):
        lowest = max(lowest, math.floor(sign * bound) + 1 if exclusive else math.ceil(sign * bound))
    return lowest


def _lowest_float(parts: Parts, sign: int) -> float:
    largest = sys.float_info.max
    lowest = -largest
    for bound, exclusive in _bounds(parts, sign):
        nearest = float(max(-largest, min(sign * bound, largest)))
        if nearest < sign * bound or (exclusive and nearest == sign * bound):
            nearest = math.nextafter(nearest, math.inf)
        lowest = max(lowest, nearest)
    return lowest
