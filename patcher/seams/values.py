"""What an expression can be known to be, and the scopes in which its names are looked up."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_CALLED = re.compile(rb"\b(\w+)\s*\(")
_TREE_IMPORT = re.compile(rb"(?:from|import) +(?:vllm|transformers)\b(?!\._overlays)")


@dataclass(frozen=True, eq=False)
class Source:
    """One module's file."""

    module: str
    path: str
    text: bytes

    @property
    def is_ours(self) -> bool:
        return "._overlays." in self.module

    @cached_property
    def lines(self) -> list[bytes]:
        return self.text.splitlines(keepends=True)

    @cached_property
    def lines_calling(self) -> dict[bytes, list[int]]:
        """The numbers of the lines on which each name stands before a parenthesis."""
        found: dict[bytes, list[int]] = {}
        for number, line in enumerate(self.lines, 1):
            for name in _CALLED.findall(line) if b"(" in line else ():
                found.setdefault(name, []).append(number)
        return found

    @cached_property
    def imports_the_tree(self) -> bool:
        return bool(_TREE_IMPORT.search(self.text))

    @property
    def is_package(self) -> bool:
        return self.path.endswith("/__init__.py")

    def place(self, node: ast.AST) -> str:
        file = self.module.replace(".", "/") + ("/__init__.py" if self.is_package else ".py")
        return f"{file}:{getattr(node, 'lineno', 1)}"


@dataclass(eq=False)
class Scope:
    """A module, a class's body, a comprehension, or one call of a function."""

    source: Source
    node: ast.AST
    parent: Scope | None = None
    given: dict[str, Values] = field(default_factory=dict)  # What its parameters were passed.
    known: dict[ast.AST | str, Values] = field(default_factory=dict)  # By expression, or name.
    bodies: dict[ast.AST, Scope] = field(default_factory=dict)  # Of the classes that it defines.

    def body_of(self, node: ast.ClassDef) -> Scope:
        return self.bodies.setdefault(node, Scope(self.source, node, self))


@dataclass(frozen=True)
class Arguments:
    positional: tuple[Values, ...] = ()
    named: tuple[tuple[str, Values], ...] = ()
    more_positional: bool = False  # A `*` of unknown length follows.
    more_named: bool = False

    def after(self, first: Arguments) -> Arguments:
        return Arguments(
            first.positional + (() if first.more_positional else self.positional),
            tuple({**dict(first.named), **dict(self.named)}.items()),
            first.more_positional or self.more_positional,
            first.more_named or self.more_named,
        )

    @property
    def values(self) -> Values:
        return union([*self.positional, *(values for _, values in self.named)])


@dataclass(frozen=True)
class Anything:
    """A value that could not be followed."""


@dataclass(frozen=True)
class Constant:
    value: str | int


@dataclass(frozen=True)
class Library:
    """Something from outside the patched packages, such as `functools.partial`."""

    name: str


@dataclass(frozen=True)
class Module:
    name: str


@dataclass(frozen=True)
class Function:
    node: FunctionNode
    scope: Scope  # Where it is defined.

    @property
    def name(self) -> str:
        own = getattr(self.node, "name", "lambda")
        holder = self.scope.node
        return f"{holder.name}.{own}" if isinstance(holder, ast.ClassDef) else own

    @property
    def place(self) -> str:
        return self.scope.source.place(self.node)


@dataclass(frozen=True)
class Class:
    node: ast.ClassDef
    body: Scope

    @property
    def place(self) -> str:
        return self.body.source.place(self.node)


@dataclass(frozen=True)
class Instance:
    of: Class
    made_with: Arguments | None = None


@dataclass(frozen=True)
class Super:
    after: Class
    instance: Instance


@dataclass(frozen=True)
class Partial:
    """A callable with its first arguments: a bound method, or a `functools.partial`."""

    callee: Value
    arguments: Arguments


@dataclass(frozen=True)
class Coroutine:
    function: Function
    result: Values


@dataclass(frozen=True)
class Items:
    """A tuple, or a function's `*args`."""

    items: tuple[Values, ...]
    has_more: bool = False


@dataclass(frozen=True)
class Keywords:
    """A function's `**options`."""

    items: tuple[tuple[str, Values], ...]
    has_more: bool = False


@dataclass(frozen=True)
class Many:
    """A list, a set or an iterator."""

    item: Values


@dataclass(frozen=True)
class Table:
    value: Values


@dataclass(frozen=True)
class Parameters:
    """What `inspect` makes of a function: its signature, a binding, or that one's `arguments`."""

    function: Function
    bound: tuple[tuple[str, Values], ...] = ()


@dataclass(frozen=True)
class Returning:
    """A library's method whose result is known, such as a table's `get`."""

    result: Values


Value: TypeAlias = (
    Anything
    | Constant
    | Library
    | Module
    | Function
    | Class
    | Instance
    | Super
    | Partial
    | Coroutine
    | Items
    | Keywords
    | Many
    | Table
    | Parameters
    | Returning
)
# The alternatives, since branches are not told apart. None is left out: code tests for it first.
Values: TypeAlias = tuple[Value, ...]
ANYTHING = Anything()
UNKNOWN: Values = (ANYTHING,)


def union(several: Iterable[Values]) -> Values:
    return tuple(dict.fromkeys(value for values in several for value in values))


def function_of(value: Value) -> Function | None:
    while isinstance(value, Partial):
        value = value.callee
    return value if isinstance(value, Function) else None


def is_of_ours(callee: Value) -> bool:
    match callee:
        case Partial(inner):
            return is_of_ours(inner)
        case Function(_, scope) | Class(_, scope):
            return scope.source.is_ours
    return False


def element(values: Values, index: int | None = None) -> Values:
    """What subscripting or unpacking gives. Without an index, what iterating gives."""

    def of(value: Value) -> Values:
        match value:
            case Items(items, has_more) if index is None:
                return union([*items, UNKNOWN if has_more else ()])
            case Items(items) if index is not None and 0 <= index < len(items):
                return items[index]
            case Many(item):
                return item
        return UNKNOWN

    return union(map(of, values))
