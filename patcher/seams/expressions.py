"""What an expression is. Each call and each read of ours is judged on the way."""

import ast
from typing import NamedTuple

from patcher.seams.bindings import names_of, own_expressions, parameters
from patcher.seams.calls import Misbound
from patcher.seams.guards import call_is_guarded
from patcher.seams.requirements import Requirements
from patcher.seams.sources import Sources
from patcher.seams.values import (
    ANYTHING,
    UNKNOWN,
    Arguments,
    Class,
    Constant,
    Coroutine,
    Function,
    Instance,
    Items,
    Keywords,
    Library,
    Many,
    Parameters,
    Partial,
    Scope,
    Super,
    Table,
    Value,
    Values,
    element,
    is_of_ours,
    union,
)
from patcher.seams.verdicts import Verdicts
from patcher.syntax.outline import Definition, statements


class Replacement(NamedTuple):
    """Where the tree calls `name`, it now reaches our code. Both take the call's arguments."""

    overlay: str
    name: str
    theirs: Values  # Empty where we supply a name that the tree lacks.
    ours: Values


class Expressions(Requirements):
    def __init__(self, sources: Sources, verdicts: Verdicts) -> None:
        super().__init__(sources, verdicts)
        self.replacements: list[Replacement] = []
        self.definitions: list[Function | Class] = []  # Ours, as they are met.

    def value(self, node: ast.expr, scope: Scope) -> Values:
        if node not in scope.known:
            scope.known[node] = UNKNOWN
            scope.known[node] = self._evaluate(node, scope)
        return scope.known[node]

    def run(self, scope: Scope) -> None:
        if not isinstance(scope.node, ast.Lambda):
            for statement in statements(scope.node, enter_definitions=False):
                self.run_statement(statement, scope)

    def run_statement(self, statement: ast.stmt, scope: Scope) -> None:
        """Evaluate a statement's own expressions, and not those of the statements under it."""
        if isinstance(statement, Definition):
            self.definitions.append(self.undecorated(statement, scope))
            self.defined(statement, scope)
            return
        for node in own_expressions(statement):
            self.value(node, scope)
        match statement:
            case ast.Assign([ast.Attribute(owner, name)], value):
                self.replace(self.value(owner, scope), name, self.value(value, scope))
            case ast.Assign([ast.Tuple(parts)], ast.Call() as call):
                self._require_length(parts, call, scope)
            case ast.AugAssign(ast.Attribute() as target):
                self._read(target, scope)
            case ast.Expr(ast.Call() as call):
                self._require_no_coroutine(self.value(call, scope), call, scope)

    def replace(self, owners: Values, name: str, ours: Values) -> None:
        if not any(map(is_of_ours, ours)):
            return
        for owner in filter(self._is_the_trees, owners):
            theirs = self.attribute(owner, name) or ()
            self.replacements.append(
                Replacement(
                    self.verdicts.overlay, name, *(_as_called(v, owner) for v in (theirs, ours))
                )
            )

    def arguments(self, call: ast.Call, scope: Scope) -> Arguments:
        arguments = Arguments()
        given: list[ast.expr | ast.keyword] = [*call.args, *call.keywords]
        for node in given:
            arguments = self._argument(node, scope).after(arguments)
        return arguments

    def _argument(self, node: ast.expr | ast.keyword, scope: Scope) -> Arguments:
        if not isinstance(node, ast.Starred | ast.keyword):
            return Arguments((self.value(node, scope),))
        match node, self.value(node.value, scope):
            case ast.keyword(str(name)), values:
                return Arguments(named=((name, values),))
            case ast.keyword(), (Keywords(items, has_more),):
                return Arguments(named=items, more_named=has_more)
            case ast.keyword(), _:
                return Arguments(more_named=True)
            case _, (Items(values, has_more),):
                return Arguments(values, more_positional=has_more)
        return Arguments(more_positional=True)

    def _evaluate(self, node: ast.expr, scope: Scope) -> Values:
        match node:
            case ast.Name(name, ast.Load()):
                found = self.name(name, scope)
                return UNKNOWN if found is None else found
            case ast.Constant(None):
                return ()
            case ast.Constant(str(constant) | int(constant)):
                return (Constant(constant),)
            case ast.Attribute(ctx=ast.Load()):
                return self._read(node, scope)
            case ast.Call():
                return self._call(node, scope)
            case ast.Subscript(ctx=ast.Load()):
                return self._subscript(node, scope)
            case ast.Await(inner):
                awaited = self.value(inner, scope)
                self._require_awaitable(inner, scope)
                return union(v.result if isinstance(v, Coroutine) else (v,) for v in awaited)
            case ast.BoolOp(_, options):
                return union([self.value(option, scope) for option in options])
            case ast.IfExp(test, body, other):
                self.value(test, scope)
                return union([self.value(body, scope), self.value(other, scope)])
            case ast.Tuple(parts) if not any(isinstance(part, ast.Starred) for part in parts):
                return (Items(tuple(self.value(part, scope) for part in parts)),)
            case ast.Lambda():
                if scope.source.is_ours:
                    self.definitions.append(Function(node, scope))
                return (Function(node, scope),)
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                inner_scope = Scope(scope.source, node, scope)
                found_within = [self.value(part, inner_scope) for part in own_expressions(node)]
                return UNKNOWN if isinstance(node, ast.DictComp) else (Many(found_within[0]),)
        if self.verdicts.is_ours(node, scope):
            for part in own_expressions(node):
                self.value(part, scope)
        return UNKNOWN

    def _read(self, node: ast.Attribute, scope: Scope) -> Values:
        owners = self.value(node.value, scope)
        found = [self.attribute(owner, node.attr) for owner in owners]
        self._require_attribute(node, scope, owners, found)
        return union(UNKNOWN if values is None else values for values in found)

    def _subscript(self, node: ast.Subscript, scope: Scope) -> Values:
        owners, keys = self.value(node.value, scope), self.value(node.slice, scope)
        self._require_no_coroutine(owners, node, scope)
        match owners, keys:
            case (Parameters(function, bound),), (Constant(str(name)),):
                if name in (parameter.arg for parameter in parameters(function.node.args)):
                    self.verdicts.fits.add(node)
                    given = dict(bound).get(name, UNKNOWN)
                    return self.parameter(function, name) if given == UNKNOWN else given
                problem = f"looks for the parameter `{name}`, which {function.name}"
                self.verdicts.misfit(node, scope, f"{problem} at {function.place} doesn't have")
            case (Class() | Library(),), _:  # A generic type.
                return owners
            case (Table(value),), _:
                return value
            case _, (Constant(int(index)),):
                return element(owners, index)
            case (Many(item),), _:
                return owners if isinstance(node.slice, ast.Slice) else item
        return UNKNOWN

    def _call(self, node: ast.Call, scope: Scope) -> Values:
        callees = self.value(node.func, scope)
        is_ours = self.verdicts.is_ours(node, scope)
        is_within = all(callee == ANYTHING or self._is_the_trees(callee) for callee in callees)
        if is_within and not (is_ours or any(map(is_of_ours, callees))):
            # Within the tree, the result is all that matters, and no argument decides it.
            return self.call(callees, Arguments(more_positional=True, more_named=True))
        arguments = self.arguments(node, scope)
        if (special := self._reflection(callees, arguments, scope)) is not None:
            return special
        results, problems, seams = [], [], 0
        for callee in callees:
            is_seam = self._is_the_trees(callee) if is_ours else is_of_ours(callee)
            seams += is_seam
            try:
                results.append(self.call_one(callee, arguments))
            except Misbound as problem:
                results.append(UNKNOWN)
                problems += [problem] * is_seam
        # The tree has one of its alternatives for us, and we may have each of ours for it.
        if problems and (len(problems) == len(callees) or not is_ours):
            if not call_is_guarded(node, scope):
                self.verdicts.misfit(node, scope, f"calls {problems[0]}")
        elif seams:
            self.verdicts.fits.add(node)
        return union(results)

    def _reflection(self, callees: Values, arguments: Arguments, scope: Scope) -> Values | None:
        match callees, arguments.positional:
            case (Library("builtins.super"),), ():
                return self._super(scope)
            case (Library("builtins.super"),), ((Class() as after,), objects):
                return tuple(
                    Super(after, v) if isinstance(v, Instance) else ANYTHING for v in objects
                )
            case (Library("builtins.getattr"),), (owners, (Constant(str(name)),), *default):
                found = (self.attribute(owner, name) for owner in owners)
                return union(
                    [*(UNKNOWN if values is None else values for values in found), *default]
                )
            case (Library("builtins.setattr"),), (owners, (Constant(str(name)),), values):
                self.replace(owners, name, values)
                return ()
        return None

    def _super(self, scope: Scope) -> Values:
        while scope.parent and not isinstance(scope.parent.node, ast.ClassDef):
            scope = scope.parent
        body = scope.parent
        if body is None or not isinstance(body.node, ast.ClassDef):
            return UNKNOWN
        objects = scope.given.get(next(iter(names_of(scope.node)), ""), UNKNOWN)
        after = Class(body.node, body)
        return tuple(Super(after, v) if isinstance(v, Instance) else ANYTHING for v in objects)


def _as_called(functions: Values, owner: Value) -> Values:
    """A function that is put into a class is then called as a method."""
    if not isinstance(owner, Class):
        return functions
    receiver = Arguments(((Instance(owner),),))
    return tuple(Partial(v, receiver) if isinstance(v, Function) else v for v in functions)
