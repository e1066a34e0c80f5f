"""The bytes that stand for a character: plainly, or inside a JSON string."""

from __future__ import annotations

from functools import lru_cache

from . import ranges
from .expressions import EMPTY, Expr, either, pair, sequence, span, symbol, text
from .ranges import LAST, Ranges, clip, split

# The characters of each length, and the marker in their first byte.
_UTF8 = ((0, 0x7F, 0), (0x80, 0x7FF, 0xC0), (0x800, 0xFFFF, 0xE0), (0x10000, LAST, 0xF0))
_ESCAPES = dict(zip('"\\/\b\f\n\r\t', '"\\/bfnrt'))
_NEEDS_ESCAPE = ranges.union([(0, 0x1F), *ranges.of('"\\')])


def utf8_text(characters: str) -> Expr:
    return text(characters.encode().decode("latin-1"))


@lru_cache(maxsize=1024)
def utf8(characters: Ranges) -> Expr:
    return either(
        *(
            _utf8(low, high, marker, following)
            for following, (first, last, marker) in enumerate(_UTF8)
            for low, high in clip(characters, first, last)
        )
    )


@lru_cache(maxsize=1024)
def json_escaped(characters: Ranges) -> Expr:
    plain = ranges.subtract(characters, _NEEDS_ESCAPE)
    letters = "".join(_ESCAPES[c] for c in _ESCAPES if ranges.holds(characters, ord(c)))
    units = [_hex(low, high) for low, high in clip(characters, 0, 0xFFFF)]
    units += [
        sequence(_hex(0xD800 + a, 0xD800 + b), text("\\u"), _hex(0xDC00 + c, 0xDC00 + d))
        for low, high in clip(characters, 0x10000, LAST)
        for a, b, c, d in split(low - 0x10000, high - 0x10000, 0x400)
    ]
    escape = either(symbol(ranges.of(letters)), pair(text("u"), either(*units)))
    return either(utf8(plain), pair(text("\\"), escape))


def _utf8(low: int, high: int, marker: int, following: int) -> Expr:
    if following == 0:
        return span(marker + low, marker + high)
    return either(
        *(
            pair(span(marker + a, marker + b), _utf8(c, d, 0x80, following - 1))
            for a, b, c, d in split(low, high, 64**following)
        )
    )


def _hex(low: int, high: int, places: int = 4) -> Expr:
    if places == 0:
        return EMPTY
    options = []
    for a, b, c, d in split(low, high, 16 ** (places - 1)):
        digits = "0123456789abcdef"[a : b + 1]
        options.append(pair(symbol(ranges.of(digits + digits.upper())), _hex(c, d, places - 1)))
    return either(*options)
