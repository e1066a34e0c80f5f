"""Find the torch fallbacks of the gated delta rule in a model's source, and guard them."""

import ast

from patcher.edits import Edit, Insert, Replace
from patcher.syntax.outline import children

from .decay import guard_decay
from .fallback import Fallback, find_fallbacks
from .guards import Guards
from .precision import Untraceable, guard_precision

__all__ = ["Untraceable", "find_fallbacks", "missing_guards"]


def missing_guards(fallback: Fallback) -> list[Edit]:
    guards = Guards()
    guard_decay(fallback.flow, guards)
    guard_precision(fallback, guards)

    within = fallback.name
    edits: list[Edit] = [
        Insert(code, before=ast.unparse(anchor), within=within, line=anchor.lineno)
        for anchor, code in guards.before
    ]
    for statement in (it for it in fallback.flow.statements if not any(children(it))):
        old, new = ast.unparse(statement), ast.unparse(guards.applied_to(statement))
        if new != old:
            edits.append(Replace(old, new, within=within, line=statement.lineno))
    return edits + [
        Insert(code, after=ast.unparse(anchor), within=within, line=anchor.lineno)
        for anchor, code in guards.after
    ]
