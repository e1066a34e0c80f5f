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
from .keywords import implied_types, known_types, listed
from .patterns import search
from .relaxing import properties_of, subschemas
from .shapes import Constant, kind_of

NAME = re.compile(r"(?!\s)[^<>\n\ud800-\udfff]{1,256}(?<!\s)")
STRING_ONLY = frozenset(["string"])

# Inside JSON a newline is escaped, so only this tag could end the parameter around it.
INSIDE_A_VALUE = negate(containing(text("</parameter>")))

_BRANCHES = ("anyOf", "oneOf", "allOf", "then", "else")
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
        self.names = {name for owner in self.owners for name in properties_of(owner)}

    def types(self, name: str | None) -> frozenset[str]:
        """Those that the parser tries. They may be more, or fewer, than the schema allows."""
        if name in self.names:
            own = [properties_of(owner).get(name) for owner in self.owners]
        else:
            own = [owner.get("additionalProperties") for owner in self.owners]
            own += [s for owner in self.owners for s in subschemas(owner.get("patternProperties"))]
        schemas = list(_related(own, self._root))
        kinds = {kind for schema in schemas for kind in _stated(schema)}
        leaves = [s for s in schemas if s.keys().isdisjoint(("$ref", *_BRANCHES))]
        implying = [s for s in (leaves if kinds - {"null"} else schemas) if not _stated(s)]
        kinds.update(*map(implied_types, implying))
        if not kinds - {"null"}:
            for default in (s["default"] for s in schemas if s.get("default") is not None):
                kind = kind_of(Constant(default))
                kinds |= {"number" if kind == "integer" else kind, "string"}
        if kinds and any(schema.get("nullable") is True for schema in schemas):
            kinds.add("null")
        return frozenset(kinds) or STRING_ONLY


def _stated(schema: dict[str, Any]) -> list[str]:
    values = [schema["const"]] if "const" in schema else schema.get("enum")
    return known_types(schema.get("type")) or [
        "number" if isinstance(value, float) else kind_of(Constant(value))
        for value in (values if isinstance(values, list) else ())
    ]


def _related(schemas: list[Any], root: Any) -> Iterator[dict[str, Any]]:
    found, seen = list(schemas), set()
    for schema in found:
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            found.append(follow(schema.get("$ref"), root))
            if "type" not in schema or schema is root:
                for keyword in _BRANCHES:
                    found += listed(schema.get(keyword))
