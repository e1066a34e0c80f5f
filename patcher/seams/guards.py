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
    return _catches(function, read, "AttributeError")


def call_is_guarded(call: ast.Call, scope: Scope) -> bool:
    function = _function_around(scope)
    asks_first = any(getattr(node, "attr", None) == "signature" for node in ast.walk(function))
    return scope.source.is_ours and (asks_first or _catches(function, call, "TypeError"))


def adds_attribute(payload: Scope, name: str) -> bool:
    """Whether it gives one to another's object. One that it reads first must have been there."""
    if name.encode() not in payload.source.text:
        return False
    nodes = list(ast.walk(payload.node))
    methods = {line for node in nodes if isinstance(node, ast.ClassDef) for line in node.body}
    for function in (node for node in nodes if isinstance(node, FunctionNode)):
        uses, updated = [], set()
        for node in ast.walk(function):
            match node:
                case ast.Call(ast.Name("setattr"), [_, ast.Constant(key), _]) if key == name:
                    return True
                case ast.Attribute(_, attribute) if attribute == name:
                    uses.append(node)
                case ast.AugAssign(target):
                    updated.add(target)
        first = min(uses, key=lambda use: (use.lineno, type(use.ctx) is ast.Store), default=None)
        is_on_our_class = first and function in methods and getattr(first.value, "id", "") == "self"
        if first and type(first.ctx) is ast.Store and not (first in updated or is_on_our_class):
            return True
    return False


def _function_around(scope: Scope) -> ast.AST:
    while scope.parent and not isinstance(scope.node, ast.FunctionDef | ast.AsyncFunctionDef):
        scope = scope.parent
    return scope.node


def _catches(function: ast.AST, node: ast.expr, error: str) -> bool:
    """By `except` or by `contextlib.suppress`, around the node."""
    for block in ast.walk(function):
        if isinstance(block, ast.Try | ast.With):
            caught = block.handlers if isinstance(block, ast.Try) else block.items
            kinds = (getattr(each, "type", each) for each in caught)
            words = {getattr(n, "id", "") for kind in kinds if kind for n in ast.walk(kind)}
            if error in words and any(node in ast.walk(line) for line in block.body):
                return True
    return False
