"""Find code by example, whatever its spacing, quotes, brackets and comments.

A pattern is one Python statement or expression. `...` stands for any expression, any arguments
or any body. An import, a dict or a list of decorators matches one that has more in it. A `def`
or `class` matches by its name and decorators, and an assignment whether annotated or not.
"""

import ast
import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from patcher.syntax.outline import Definition, definitions, scopes, statements

_HEADLINE = 120  # Characters.
_SPELLING = {"ctx", "kind", "type_comment"}


class Match(NamedTuple):
    statement: ast.stmt  # The innermost one that holds the node.
    node: ast.stmt | ast.expr


@dataclass(frozen=True)
class Pattern:
    code: str
    within: str = ""  # A dotted name such as "Class.method"; empty for the whole module.

    @cached_property
    def node(self) -> ast.stmt | ast.expr:
        body = ast.parse(self.code).body
        if len(body) != 1:
            raise ValueError(f"expected one statement or expression, found {self.code!r}")
        return body[0].value if isinstance(body[0], ast.Expr) else body[0]

    def find(self, module: ast.Module) -> list[Match]:
        return list(_find(self, module))

    def nearest(self, module: ast.Module) -> str:
        """Describe whatever in the module is most like the pattern."""
        if not scopes(module, self.within):
            names = dict(definitions(module))
            close = difflib.get_close_matches(self.within, names, n=1, cutoff=0)
            other = f"; the nearest is {close[0]} at line {names[close[0]].lineno}" if close else ""
            return f"no definition of {self.within}{other}"
        texts = {headline(found.node): found.node for found in self._candidates(module)}
        close = difflib.get_close_matches(headline(self.node), texts, n=1, cutoff=0)
        return f"line {texts[close[0]].lineno}: {close[0]}" if close else "nothing like it"

    def __str__(self) -> str:
        return f"`{headline(self.node)}`" + (f" in {self.within}" if self.within else "")

    def _candidates(self, module: ast.Module) -> Iterator[Match]:
        contents = _statements_in if isinstance(self.node, ast.stmt) else _expressions_in
        for scope in scopes(module, self.within):
            yield from contents(scope)


@lru_cache(maxsize=1024)  # An edit's proof is sought after the edit, in the plan, and on the disk.
def _find(pattern: Pattern, module: ast.Module) -> tuple[Match, ...]:
    wanted = pattern.node
    return tuple(found for found in pattern._candidates(module) if matches(wanted, found.node))


@lru_cache(maxsize=256)  # Many patterns are sought in one file.
def _statements_in(scope: ast.AST) -> tuple[Match, ...]:
    return tuple(Match(statement, statement) for statement in statements(scope))


@lru_cache(maxsize=256)
def _expressions_in(scope: ast.AST) -> tuple[Match, ...]:
    return tuple(
        Match(line, node) for line, _ in _statements_in(scope) for node in _expressions(line)
    )


def matches(pattern: Any, node: Any) -> bool:
    if _is_wildcard(pattern):
        return True
    if isinstance(pattern, ast.expr) and type(pattern) is not type(node):
        return False
    if isinstance(pattern, list):
        if len(pattern) == 1 and _is_wildcard(pattern[0]):
            return True
        return len(pattern) == len(node) and all(map(matches, pattern, node))
    if not isinstance(pattern, ast.AST):
        return type(pattern) is type(node) and bool(pattern == node)
    match pattern, node:
        case ast.Assign([target], value), ast.AnnAssign(value=found) if found:
            return matches(target, node.target) and matches(value, found)
        case ast.Call(function, [only], []), ast.Call() if _is_wildcard(only):
            return matches(function, node.func)
        case ast.Import(), ast.Import():
            return _among(pattern.names, node.names)
        case ast.ImportFrom(module, names, level), ast.ImportFrom():
            return (module, level) == (node.module, node.level) and _among(names, node.names)
        case ast.Dict([_, *_]), ast.Dict():
            return _among(_entries(pattern), _entries(node))
    if isinstance(pattern, Definition) and isinstance(node, Definition):
        return pattern.name == node.name and _among(pattern.decorator_list, node.decorator_list)
    return type(pattern) is type(node) and all(
        matches(getattr(pattern, field, None), getattr(node, field, None))
        for field in pattern._fields
        if field not in _SPELLING
    )


def headline(node: ast.AST) -> str:
    text = " ".join(ast.unparse(node).split())
    return text if len(text) <= _HEADLINE else text[: _HEADLINE - 3] + "..."


def _expressions(node: ast.AST) -> Iterator[ast.expr]:
    """A statement's own expressions, without those of the statements under it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            yield child
        if not isinstance(child, ast.stmt):
            yield from _expressions(child)


def _is_wildcard(node: object) -> bool:
    if isinstance(node, ast.Expr):
        node = node.value
    return isinstance(node, ast.Constant) and node.value is ...


def _entries(table: ast.Dict) -> list[list[ast.expr | None]]:
    return [[key, value] for key, value in zip(table.keys, table.values, strict=True)]


def _among(wanted: Sequence[Any], found: Sequence[Any]) -> bool:
    return all(any(matches(one, other) for other in found) for one in wanted)
