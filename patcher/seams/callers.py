"""The other direction: where we have replaced a function, the tree's calls must bind to ours."""

import ast
from collections.abc import Iterator

from patcher.seams.bindings import own_expressions
from patcher.seams.calls import Misbound, bound, is_coroutine
from patcher.seams.expressions import Expressions, Replacement
from patcher.seams.signatures import positional_names
from patcher.seams.values import (
    ANYTHING,
    UNKNOWN,
    Arguments,
    Function,
    Partial,
    Scope,
    Value,
    Values,
    function_of,
)
from patcher.syntax.outline import children


def check_callers(code: Expressions, replacement: Replacement) -> None:
    theirs = next((value for value in replacement.theirs if function_of(value)), None)
    if replacement.theirs and not theirs:
        return
    calls = list(_calls_of(code, replacement, theirs))
    original = theirs and function_of(theirs)
    if theirs and original and not calls:  # Then any call must at least pass what theirs needs.
        needed = _own_names(theirs)[: -len(original.node.args.defaults) or None]
        calls = [(original.node, original.scope, Arguments((UNKNOWN,) * len(needed)))]
    for node, scope, arguments in calls:
        for ours in replacement.ours:
            try:
                if theirs:
                    _require_same_meaning(theirs, ours, arguments)
                code.call_one(ours, _annotated(code, theirs, arguments) if theirs else arguments)
            except Misbound as problem:
                verb = "calls" if isinstance(node, ast.Call) else "is replaced by"
                code.verdicts.misfit(node, scope, f"{verb} {problem}")
            else:
                code.verdicts.fits.add(node)


def scope_at(code: Expressions, module: Scope, line: int) -> tuple[ast.stmt | None, Scope]:
    """The innermost statement on that line, and the scope in which it stands."""
    statement: ast.stmt | None = None
    scope = module
    while inner := next((s for s in children(statement or module.node) if _spans(s, line)), None):
        if isinstance(statement, ast.ClassDef):
            scope = scope.body_of(statement)
        elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            scope = code.frame(Function(statement, scope))
        statement = inner
    return statement, scope


def _spans(statement: ast.stmt, line: int) -> bool:
    if line > (statement.end_lineno or 0):
        return False
    decorators = getattr(statement, "decorator_list", None)
    return line >= (decorators[0] if decorators else statement).lineno


def _calls_of(
    code: Expressions, replacement: Replacement, theirs: Value | None
) -> Iterator[tuple[ast.AST, Scope, Arguments]]:
    """Calls of a replaced function, in files that a seam touches, that fitted the original."""
    name, original = replacement.name, function_of(theirs) if theirs else None
    for module in () if name.startswith("__") else code.sources.of_the_tree():
        lines = module.source.lines_calling.get(name.encode(), ())
        for statement, scope in dict.fromkeys(scope_at(code, module, line) for line in lines):
            for node in _calls_in(statement, name) if statement else ():
                if _may_mean(code.value(node.func, scope), original, replacement.ours):
                    arguments = code.arguments(node, scope)
                    if not theirs or _binds(theirs, arguments):
                        yield node, scope, arguments


def _calls_in(statement: ast.stmt, name: str) -> Iterator[ast.Call]:
    for node in (node for part in own_expressions(statement) for node in ast.walk(part)):
        match node:
            case ast.Call(ast.Attribute(attr=callee) | ast.Name(callee)) if callee == name:
                yield node


def _may_mean(callees: Values, original: Function | None, ours: Values) -> bool:
    """Another class may have a method of the same name."""
    meant = {function.node for function in (original, *map(function_of, ours)) if function}
    functions = filter(None, map(function_of, callees))
    return bool({ANYTHING, *ours} & {*callees}) or any(
        function.node in meant for function in functions
    )


def _binds(callee: Value, arguments: Arguments) -> bool:
    if isinstance(callee, Partial):
        return _binds(callee.callee, arguments.after(callee.arguments))
    assert isinstance(callee, Function)
    try:
        bound(callee, arguments)
    except Misbound:
        return False
    return True


def _own_names(callee: Value) -> list[str]:
    """The positional parameters that are left for a caller."""
    if isinstance(callee, Partial):
        return _own_names(callee.callee)[len(callee.arguments.positional) :]
    return positional_names(callee.node.args) if isinstance(callee, Function) else []


def _annotated(code: Expressions, theirs: Value, call: Arguments) -> Arguments:
    """Where an argument could not be followed, their parameter's annotation says what it is."""
    function, names = function_of(theirs), _own_names(theirs)
    assert function

    def filled(name: str, values: Values) -> Values:
        return values if ANYTHING not in values else code.parameter(function, name)

    positional = [*map(filled, names, call.positional), *call.positional[len(names) :]]
    named = tuple((name, filled(name, values)) for name, values in call.named)
    return Arguments(tuple(positional), named, call.more_positional, call.more_named)


def _require_same_meaning(theirs: Value, ours: Value, call: Arguments) -> None:
    """A call can bind, and yet give a parameter another's value, or a coroutine for a result."""
    original, replacement = function_of(theirs), function_of(ours)
    if not (original and replacement):
        return
    subject = f"{replacement.name}, which at {replacement.place}"
    if is_coroutine(replacement) and not is_coroutine(original):
        raise Misbound(f"{subject} must be awaited, unlike the one at {original.place}")
    their_names = _own_names(theirs)
    for their_name, our_name, _ in zip(
        their_names, _own_names(ours), call.positional, strict=False
    ):
        if our_name != their_name and our_name in their_names:
            raise Misbound(f"{subject} would take `{their_name}` for `{our_name}`")
