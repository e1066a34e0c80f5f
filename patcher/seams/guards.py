"""Our code may look before it leaps. What it has tested for is no misfit where it is lacking."""

import ast

from patcher.seams.values import FunctionNode, Scope
from patcher.syntax.patterns import matches


def read_is_guarded(read: ast.Attribute, scope: Scope) -> bool:
    function = _function_around(scope)
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Name("isinstance"), [subject, _]) if matches(subject, read.value):
                return True
            case ast.Call(ast.Name("hasattr" | "getattr"), [_, ast.Constant(read.attr), *_]):
                return True
    return _mentions(function, "AttributeError")


def call_is_guarded(scope: Scope) -> bool:
    return scope.source.is_ours and _mentions(_function_around(scope), "TypeError", "signature")


def adds_attribute(payload: Scope, name: str) -> bool:
    """Whether it gives one to another's object. One that it reads first must have been there."""
    if name.encode() not in payload.source.text:
        return False
    for function in (node for node in ast.walk(payload.node) if isinstance(node, FunctionNode)):
        uses = [n for n in ast.walk(function) if isinstance(n, ast.Attribute) and n.attr == name]
        first = min(uses, key=lambda use: (use.lineno, type(use.ctx) is ast.Store), default=None)
        if first and type(first.ctx) is ast.Store and getattr(first.value, "id", "") != "self":
            return True
    return False


def _function_around(scope: Scope) -> ast.AST:
    while scope.parent and not isinstance(scope.node, ast.FunctionDef | ast.AsyncFunctionDef):
        scope = scope.parent
    return scope.node


def _mentions(function: ast.AST, *words: str) -> bool:
    nodes = ast.walk(function)
    return any(
        getattr(node, "id", None) in words or getattr(node, "attr", None) in words for node in nodes
    )
