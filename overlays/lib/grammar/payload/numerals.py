"""How JSON writes the numbers between two bounds, both inclusive."""

from __future__ import annotations

import math
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

from .expressions import DEAD, EMPTY, Expr, either, optional, pair, sequence, span, text
from .ranges import split

MAX_DIGITS = 24  # On each side of the point.
MAX_INTEGER: int = 10**MAX_DIGITS - 1

_ONE = MAX_INTEGER + 1  # In units of the last decimal place.
_DECADE = 9 * _ONE  # How many mantissas there are.
_TINIEST = math.ulp(0.0)

_Number = TypeVar("_Number", int, float)


def integers(low: int, high: int) -> Expr:
    return _signed(_naturals, low, high, 1)


def floats(low: float, high: float) -> Expr:
    """Numbers with a point or an exponent. Rounding keeps order, so none is read out of bounds."""
    return _signed(_magnitudes, low, high, 0.0)


def _signed(
    unsigned: Callable[[_Number, _Number], Expr], low: _Number, high: _Number, nearest: _Number
) -> Expr:
    return either(
        unsigned(max(low, 0), high) if high >= 0 else DEAD,
        pair(text("-"), unsigned(max(-high, nearest), -low)) if low < 0 else DEAD,
    )


def _naturals(low: int, high: int) -> Expr:
    return either(
        *(
            _digits(max(low, 10 ** (n - 1) if n > 1 else 0), min(high, 10**n - 1), n, False)
            for n in range(len(str(low)), len(str(high)) + 1)
        )
    )


@lru_cache(maxsize=4096)
def _digits(low: int, high: int, places: int, may_drop_zeros: bool) -> Expr:
    if places == 0:
        return EMPTY
    options = []
    for a, b, c, d in split(low, high, 10 ** (places - 1)):
        rest = _digits(c, d, places - 1, may_drop_zeros)
        first = span(ord("0") + a, ord("0") + b)
        options.append(pair(first, optional(rest) if may_drop_zeros and c == 0 else rest))
    return either(*options)


def _magnitudes(low: float, high: float) -> Expr:
    first, last = math.ceil(Fraction(repr(low)) * _ONE), math.floor(Fraction(repr(high)) * _ONE)
    options = [_decimals(first, min(last, _ONE * _ONE - 1), needs_point=True)]
    if high > 0:
        options += [
            sequence(_decimals(_ONE + c, _ONE + d, needs_point=False), _exponents(a, b))
            for a, b, c, d in split(_rank(max(low, _TINIEST)), _rank(high), _DECADE)
        ]
    return either(*options)


def _decimals(low: int, high: int, *, needs_point: bool) -> Expr:
    options = []
    for a, b, c, d in split(low, high, _ONE):
        fraction = pair(text("."), _digits(c, d, MAX_DIGITS, True))
        options.append(pair(_naturals(a, b), fraction if needs_point or c else optional(fraction)))
    return either(*options)


def _rank(number: float) -> int:
    """A number's place among all that scientific notation can write: by exponent, then mantissa."""
    exponent = Decimal(repr(number)).adjusted()
    mantissa = Fraction(repr(number)) / Fraction(10) ** exponent
    return exponent * _DECADE + int((mantissa - 1) * _ONE)


def _exponents(low: int, high: int) -> Expr:
    padding = optional(text("0"))
    upward = _naturals(max(low, 0), high) if high >= 0 else DEAD
    downward = _naturals(max(-high, 1), -low) if low < 0 else DEAD
    return pair(
        either(text("e"), text("E")),
        either(
            sequence(optional(text("+")), padding, upward), sequence(text("-"), padding, downward)
        ),
    )
