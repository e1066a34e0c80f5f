"""Brzozowski's derivative, for all symbols at once: what remains of an expression after each."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence

from .expressions import DEAD, EMPTY, Expr, Op, both, either, negate, pair, repeat, text
from .ranges import LAST

# Sorted, disjoint ranges of symbols, each with what remains. Any other symbol leads to DEAD.
Moves = Sequence[tuple[int, int, Expr]]


class Derivatives:
    """A cache of moves. They are kept off the expressions, so dropping the cache frees them."""

    def __init__(self) -> None:
        self._known: dict[Expr, Moves] = {EMPTY: ()}
        self.work = 0  # Tracks both the time taken and the memory held.

    def after(self, expr: Expr, symbol: int) -> Expr:
        for low, high, rest in self.moves(expr):
            if low <= symbol <= high:
                return rest
        return DEAD

    def moves(self, expr: Expr) -> Moves:
        known = self._known
        # A stack of our own, since expressions may nest deeper than Python's calls.
        pending: list[tuple[Expr, Sequence[Expr] | None]] = [(expr, None)]
        while pending:
            current, parts = pending.pop()
            if current in known:
                continue
            if parts is None:
                parts = _first_parts(current)
                pending.append((current, parts))
                pending += [(part, None) for part in parts if part not in known]
            else:
                inner = [known[part] for part in parts]
                known[current] = _derive(current, inner)
                self.work += 1 + sum(map(len, inner))
        return known[expr]


def _first_parts(expr: Expr) -> Sequence[Expr]:
    """The subexpressions that the next symbol may belong to."""
    op, operands = expr.op, expr.operands
    if op is Op.SEQUENCE:
        return tuple(operands) if operands[0].can_end else (operands[0],)
    if op is Op.EITHER or op is Op.BOTH:
        return tuple(operands)
    if op is Op.REPEAT:
        return (operands[0],)
    if op is Op.LAZY:
        build, arguments = operands
        return (build(*arguments),)
    return (operands,) if op is Op.NEGATE else ()


def _derive(expr: Expr, inner: list[Moves]) -> Moves:
    op, operands = expr.op, expr.operands
    if op is Op.SEQUENCE:
        return _merge([_then(inner[0], operands[1]), *inner[1:]], either)
    if op is Op.EITHER:
        return _merge(inner, either)
    if op is Op.SYMBOL:
        return [(low, high, EMPTY) for low, high in operands]
    if op is Op.TEXT:
        characters, start = operands
        code = ord(characters[start])
        return [(code, code, text(characters, start + 1))]
    if op is Op.REPEAT:
        body, least, most = operands
        return _then(inner[0], repeat(body, max(least - 1, 0), most and most - 1))
    if op is Op.BOTH:
        return _merge(inner, lambda *rests: both(*rests) if len(rests) == len(inner) else DEAD)
    if op is Op.NEGATE:
        return _merge([inner[0], [(0, LAST, DEAD)]], lambda *rests: negate(rests[0]))
    return inner[0]


def _then(moves: Moves, tail: Expr) -> Moves:
    return [(low, high, pair(rest, tail)) for low, high, rest in moves]


def _merge(layers: list[Moves], combine: Callable[..., Expr]) -> Moves:
    """Cut the ranges where any layer does, and combine what lies on each piece."""
    if len(layers) == 1:
        return layers[0]
    cuts = sorted({cut for moves in layers for low, high, _ in moves for cut in (low, high + 1)})
    pieces: list[list[Expr]] = [[] for _ in cuts]
    for moves in layers:
        for low, high, rest in moves:
            for index in range(bisect_left(cuts, low), bisect_left(cuts, high + 1)):
                pieces[index].append(rest)

    merged: list[tuple[int, int, Expr]] = []
    for low, end, rests in zip(cuts, cuts[1:], pieces):
        if not rests:
            continue
        rest = rests[0] if combine is either and len(rests) == 1 else combine(*rests)
        if merged and merged[-1][1:] == (low - 1, rest):
            merged[-1] = (merged[-1][0], end - 1, rest)
        elif rest is not DEAD:
            merged.append((low, end - 1, rest))
    return merged
