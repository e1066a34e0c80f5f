"""How the output parser reads call markup, as conditions on text.

The parser's rules for tags are code that reads text, and here they must be expressions, so they
are restated. Tests hold the two together.
"""

from __future__ import annotations

import re
from functools import cache

from .expressions import DEAD, Expr, both, containing, negate, text
from .patterns import search

NAME = re.compile(r"(?!\s)[^<>\n\ud800-\udfff]{1,256}(?<!\s)")
STRING_ONLY = frozenset(["string"])

# Inside JSON a newline is escaped, so only this tag could end the parameter around it.
INSIDE_A_VALUE = negate(containing(text("</parameter>")))

_ANY = r"[\x00-\U0010ffff]"
_SPACE = r"[\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
_NUMBER = r"[+-]?(0[xXoObB][0-9a-fA-F_]+|(\d[\d_]*\.?|\.\d)[\d_]*([eE][+-]?[\d_]+)?)"
# At least all that the parser would take for a value of each type.
_LITERALS = {
    "null": "null",
    "boolean": "[tT]rue|[fF]alse",
    "integer": _NUMBER,
    "number": _NUMBER,
    "array": rf"[\[(]{_ANY}*[\])]",
    "object": rf"\{{{_ANY}*\}}",
}


@cache
def raw_strings(types: frozenset[str]) -> Expr:
    """What is read back as the very string that was written, in a parameter of these types."""
    literals = {_LITERALS[kind] for kind in types if kind in _LITERALS}
    if "null" in types and "string" not in types:
        literals.add("None")
    typed = search(f"^{_SPACE}({'|'.join(sorted(literals))}){_SPACE}$") if literals else DEAD
    ends_early = search(r"(^|\n)(<parameter=|</function>|</tool_call>)")
    return both(INSIDE_A_VALUE, negate(ends_early), negate(typed))


def prose(*, starts_line: bool) -> tuple[Expr, Expr]:
    """Text in which no call starts, and text that runs up to the name of its first call."""
    opener = rf"(<tool_call>{_SPACE}|\n{'|^' if starts_line else ''})<function="
    first_at_the_end = both(search(f"{opener}$"), negate(search(opener + _ANY)))
    return negate(search(opener)), first_at_the_end
