"""Regular expressions over bytes or characters. Equal expressions are the same object.

The constructors fold DEAD away, so any other expression matches something, and no state is a dead
end. Only `both` and `negate` can hide an empty set; they reach a grammar through a `Language`.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from enum import Enum, auto
from typing import Any
from weakref import WeakValueDictionary

from .ranges import LAST, Ranges


class Op(Enum):
    SYMBOL = auto()
    TEXT = auto()
    SEQUENCE = auto()
    EITHER = auto()
    REPEAT = auto()
    BOTH = auto()
    NEGATE = auto()
    LAZY = auto()

    __hash__ = object.__hash__  # Enum's own is written in Python, and this is a hot path.


class Expr:
    __slots__ = ("__weakref__", "can_end", "op", "operands")

    def __init__(self, op: Op, operands: Any, can_end: bool) -> None:
        self.op = op
        self.operands = operands
        self.can_end = can_end


_alive: WeakValueDictionary[tuple[Op, Hashable], Expr] = WeakValueDictionary()


def _make(op: Op, operands: Hashable, can_end: bool) -> Expr:
    expr = _alive.get((op, operands))
    if expr is None:
        expr = _alive[op, operands] = Expr(op, operands, can_end)
    return expr


DEAD = _make(Op.SYMBOL, (), False)
EMPTY = _make(Op.SEQUENCE, (), True)
ANY = _make(Op.SYMBOL, ((0, LAST),), False)
ANYTHING = _make(Op.REPEAT, (ANY, 0, None), True)


def symbol(ranges: Ranges) -> Expr:
    return _make(Op.SYMBOL, ranges, False)


def span(low: int, high: int) -> Expr:
    return symbol(((low, high),))


def text(characters: str, start: int = 0) -> Expr:
    """A symbol for each character. ASCII reads the same as bytes."""
    return _make(Op.TEXT, (characters, start), False) if start < len(characters) else EMPTY


def pair(head: Expr, tail: Expr) -> Expr:
    if head is DEAD or tail is EMPTY:
        return head
    if tail is DEAD or head is EMPTY:
        return tail
    # A head that is a sequence stays whole, so the branches of an ambiguous union share it.
    return _make(Op.SEQUENCE, (head, tail), head.can_end and tail.can_end)


def sequence(*parts: Expr) -> Expr:
    whole = EMPTY
    for part in reversed(parts):
        whole = pair(part, whole)
    return whole


def either(*options: Expr) -> Expr:
    members = _members(Op.EITHER, options) - {DEAD}
    if ANYTHING in members:
        return ANYTHING
    if len(members) < 2:
        return next(iter(members), DEAD)
    return _make(Op.EITHER, members, any(member.can_end for member in members))


def optional(body: Expr) -> Expr:
    return either(body, EMPTY)


def repeat(body: Expr, least: int = 0, most: int | None = None) -> Expr:
    if body.can_end:
        least = 0
    if most == 0 or body is EMPTY or (body is DEAD and least == 0):
        return EMPTY
    if body is DEAD or least == most == 1:
        return body
    return _make(Op.REPEAT, (body, least, most), least == 0)


def both(*conditions: Expr) -> Expr:
    members = _members(Op.BOTH, conditions) - {ANYTHING}
    if DEAD in members:
        return DEAD
    if len(members) < 2:
        return next(iter(members), ANYTHING)
    return _make(Op.BOTH, members, all(member.can_end for member in members))


def negate(body: Expr) -> Expr:
    if body is DEAD or body is ANYTHING:
        return ANYTHING if body is DEAD else DEAD
    return _make(Op.NEGATE, body, not body.can_end)


def containing(body: Expr) -> Expr:
    return sequence(ANYTHING, body, ANYTHING)


def lazy(build: Callable[..., Expr], *arguments: Hashable, can_end: bool = False) -> Expr:
    """What `build` gives, once an output gets there. The caller vouches that it isn't DEAD."""
    return _make(Op.LAZY, (build, arguments), can_end)


def _members(op: Op, exprs: Iterable[Expr]) -> frozenset[Expr]:
    members: set[Expr] = set()
    for expr in exprs:
        members.update(expr.operands if expr.op is op else (expr,))
    return frozenset(members)
