"""The JSON text of a schema's values. `depth` is how many more levels a value may nest."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import NamedTuple

from . import numerals
from .clauses import Parts
from .encodings import json_escaped, utf8_text
from .expressions import DEAD, EMPTY, Expr, either, lazy, optional, pair, repeat, sequence, text
from .language import Language
from .schema import MAX_DEPTH, Schema
from .shapes import Array, Constant, Float, Integer, Object, Shape

MAX_INDENT = 4  # Spaces or tabs for each level, and as many to spare.

_QUOTE = text('"')
_COLON = pair(text(":"), optional(text(" ")))


class Member(NamedTuple):
    name: str | None  # None stands for any undeclared name, and may be repeated.
    written: Expr


def any_order(
    members: Iterable[Member], required: frozenset[str], separator: Expr, end: Expr
) -> Expr:
    """Members in any order, each at most once. Only the subsets an output reaches are built."""
    usable = frozenset(member for member in members if member.written is not DEAD)
    if not required <= {member.name for member in usable}:
        return DEAD
    return _members(usable, required, EMPTY, separator, end)


def _members(
    left: frozenset[Member], missing: frozenset[str], lead: Expr, separator: Expr, end: Expr
) -> Expr:
    options = [
        pair(member.written, lazy(_members_after, member, left, missing, separator, end))
        for member in left
    ]
    return either(DEAD if missing else end, pair(lead, either(*options)))


def _members_after(
    member: Member, left: frozenset[Member], missing: frozenset[str], separator: Expr, end: Expr
) -> Expr:
    if member.name is not None:
        left, missing = left - {member}, missing - {member.name}
    return _members(left, missing, separator, separator, end)


def value(schema: Schema, parts: Parts, depth: int) -> Expr:
    return lazy(_value, schema, parts, depth) if schema.fits(parts, depth) else DEAD


def written(schema: Schema, shape: Shape, depth: int) -> Expr:
    """The JSON text of one shape, which must need no more than `depth` levels."""
    if isinstance(shape, Constant):
        return _constant(shape.value)
    if isinstance(shape, Integer):
        return lazy(numerals.integers, shape.low, shape.high)
    if isinstance(shape, Float):
        return lazy(numerals.floats, shape.low, shape.high)
    if isinstance(shape, Language):
        return _string(shape)
    if isinstance(shape, Array):
        return sequence(text("["), _gap(depth - 1), lazy(_items, schema, shape, 0, depth))
    return sequence(text("{"), _gap(depth - 1), lazy(_object, schema, shape, depth))


def _value(schema: Schema, parts: Parts, depth: int) -> Expr:
    return either(*(written(schema, shape, depth) for shape in schema.shapes(parts, depth)))


def _constant(constant: str | float | None) -> Expr:
    spellings = {json.dumps(constant), json.dumps(constant, ensure_ascii=False)}
    if isinstance(constant, float) and constant.is_integer():
        spellings.add(str(int(constant)))
    return either(*map(utf8_text, spellings))


def _string(language: Language, without: Iterable[str] = ()) -> Expr:
    return sequence(_QUOTE, language.encoded(json_escaped, without), _QUOTE)


def _gap(depth: int) -> Expr:
    indent = repeat(either(text(" "), text("\t")), 0, MAX_INDENT * (MAX_DEPTH - depth + 1))
    return either(EMPTY, text(" "), pair(text("\n"), indent))


def _items(schema: Schema, shape: Array, count: int, depth: int) -> Expr:
    end = pair(_gap(depth) if count else EMPTY, text("]")) if count >= shape.least else DEAD
    if count == shape.most:
        return end
    # With no maximum, the count stops where it stops mattering, and states are reused.
    following = count + 1
    if shape.most is None:
        following = min(following, max(len(shape.prefix), shape.least, 1))
    item = sequence(
        pair(text(","), _gap(depth - 1)) if count else EMPTY,
        value(schema, shape.item(count), depth - 1),
        lazy(_items, schema, shape, following, depth),
    )
    return either(item, end)


def _object(schema: Schema, shape: Object, depth: int) -> Expr:
    members = [
        Member(name, sequence(_constant(name), _COLON, value(schema, parts, depth - 1)))
        for name, parts in shape.members.items()
    ]
    other_names = either(*(_string(names, shape.members) for names in shape.other_names))
    members.append(
        Member(None, sequence(other_names, _COLON, value(schema, shape.other_values, depth - 1)))
    )
    separator, end = pair(text(","), _gap(depth - 1)), pair(_gap(depth), text("}"))
    return any_order(members, shape.required, separator, end)
