"""How the output parser reads call markup, as conditions on text.

The parser's rules are code that reads text, and here they must be expressions, so they are
restated. Tests hold the two together.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from .clauses import follow
from .expressions import DEAD, Expr, both, containing, negate, text
from .keywords import TYPES, listed
from .patterns import search
from .shapes import Constant, kind_of

NAME = re.compile(r"(?!\s)[^<>\n]{1,256}(?<!\s)")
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


class Parameters:
    """A tool's schema, as the parser sees it."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self.owners = list(_related([root], root))
        self.names = {name for owner in self.owners for name in _properties(owner)}

    def types(self, name: str | None) -> frozenset[str]:
        """Those that the parser tries. They may be more, or fewer, than the schema allows."""
        if name in self.names:
            schemas = [_properties(owner).get(name) for owner in self.owners]
        else:
            schemas = [owner.get("additionalProperties") for owner in self.owners]
        kinds = {kind for schema in _related(schemas, self._root) for kind in _types(schema)}
        return TYPES & kinds or STRING_ONLY


def _properties(schema: dict[str, Any]) -> dict[Any, Any]:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _types(schema: dict[str, Any]) -> list[str]:
    if "type" in schema:
        kinds = listed(schema["type"])
    else:
        values = [schema["const"]] if "const" in schema else listed(schema.get("enum", []))
        kinds = ["number" if isinstance(v, float) else kind_of(Constant(v)) for v in values]
    if kinds and schema.get("nullable") is True:
        kinds = [*kinds, "null"]
    return [kind for kind in kinds if isinstance(kind, str)]


def _related(schemas: list[Any], root: Any) -> Iterator[dict[str, Any]]:
    found, seen = list(schemas), set()
    for schema in found:
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            found.append(follow(schema.get("$ref"), root))
            if "type" not in schema or schema is root:
                for keyword in ("anyOf", "oneOf", "allOf"):
                    found += listed(schema.get(keyword))
