"""Whether one of the tree's handlers may be left halfway, and called again.

vLLM's own handlers may. A kit's might count requests or hold a slot, and is then called only once.
"""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap
from typing import Any, Callable


@functools.cache
def is_restartable(handler: Callable[..., Any]) -> bool:
    if hasattr(handler, "__wrapped__"):
        return False
    try:
        [function] = ast.parse(textwrap.dedent(inspect.getsource(handler))).body
    except (OSError, TypeError, SyntaxError):
        return False
    nodes = list(ast.walk(function))
    local = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    local -= {node.arg for node in nodes if isinstance(node, ast.arg)}
    # A handler that leaves tokenizing to another method may have side effects in that method.
    tokenizes = any(getattr(node, "attr", "").startswith("_tokenize_prompt") for node in nodes)
    return tokenizes and not any(_has_side_effect(node, local) for node in nodes)


def _has_side_effect(node: ast.AST, local: set[str]) -> bool:
    """`local` are the handler's local variables."""
    if isinstance(node, (ast.Attribute, ast.Subscript)) and not isinstance(node.ctx, ast.Load):
        return _root(node) not in {*local, "raw_request"}
    if isinstance(node, ast.Expr):  # A call whose result is dropped is made for its effect.
        call = node.value.value if isinstance(node.value, ast.Await) else node.value
        if isinstance(call, ast.Call):
            return _root(call.func) not in local and "log" not in ast.unparse(call.func)
    is_cleaning_up = isinstance(node, ast.Try) and bool(node.finalbody)
    return is_cleaning_up or isinstance(node, (ast.With, ast.AsyncWith, ast.Global, ast.Nonlocal))


def _root(node: ast.AST) -> str:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return getattr(node, "id", "")
