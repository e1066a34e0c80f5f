"""What must hold where our code uses one of the tree's objects, or the result of its call."""

import ast

from patcher.seams.calls import Calls, returned
from patcher.seams.guards import read_is_guarded
from patcher.seams.values import (
    Class,
    Coroutine,
    Function,
    Instance,
    Module,
    Partial,
    Scope,
    Super,
    Value,
    Values,
    function_of,
    is_of_ours,
)
from patcher.seams.verdicts import Lack

_DATA = ast.Constant | ast.Dict | ast.List | ast.Tuple | ast.JoinedStr


class Requirements(Calls):
    def _require_attribute(
        self, node: ast.Attribute, scope: Scope, owners: Values, found: list[Values | None]
    ) -> None:
        """`found` has what each of the possible owners has under that name."""
        self._require_no_coroutine(owners, node, scope)
        if owners and self.verdicts.is_ours(node, scope) and all(map(self._is_the_trees, owners)):
            if any(values is not None for values in found):
                self.verdicts.fits.add(node)
            elif not read_is_guarded(node, scope):
                problem = f"reads `{node.attr}`, which {self._describe(owners[0])} doesn't have"
                self.verdicts.misfit(node, scope, problem)
                self.verdicts.lacks[node] = Lack(owners, node.attr)

    def _require_no_coroutine(self, values: Values, node: ast.expr, scope: Scope) -> None:
        match values:
            case (Coroutine(function),) if self._is_the_trees(function):
                if self.verdicts.is_ours(node, scope):
                    problem = f"doesn't await {function.name}, which at {function.place} is async"
                    self.verdicts.misfit(node, scope, problem)

    def _require_awaitable(self, node: ast.expr, scope: Scope) -> None:
        """A plain function may return an awaitable, so only one that can't is a misfit."""
        function = self._their_callee(node, scope)
        if function and isinstance(function.node, ast.FunctionDef):
            results = returned(function.node)
            if not function.node.decorator_list and all(isinstance(r, _DATA) for r in results):
                problem = f"awaits {function.name}, which at {function.place} is not async"
                self.verdicts.misfit(node, scope, problem)

    def _require_length(self, names: list[ast.expr], call: ast.Call, scope: Scope) -> None:
        function = self._their_callee(call, scope)
        if function is None or any(isinstance(name, ast.Starred) for name in names):
            return
        lengths = {len(r.elts) if isinstance(r, ast.Tuple) else 0 for r in returned(function.node)}
        if lengths and not lengths & {0, len(names)}:
            problem = f"takes {len(names)} results from {function.name}, which at {function.place}"
            self.verdicts.misfit(call, scope, f"{problem} returns {min(lengths)}")

    def _their_callee(self, node: ast.expr, scope: Scope) -> Function | None:
        """If this is our call of one known function of the tree's."""
        if isinstance(node, ast.Call) and self.verdicts.is_ours(node, scope):
            callees = self.value(node.func, scope)
            if len(callees) == 1 and not is_of_ours(callees[0]):
                return function_of(callees[0])
        return None

    def _is_the_trees(self, value: Value) -> bool:
        match value:
            case Function(_, scope):
                return not scope.source.is_ours
            case Partial(callee):
                return self._is_the_trees(callee)
            case (Class() as cls) | Instance(cls) | Super(cls):
                return bool(self.hierarchy.from_the_tree(cls))
        return isinstance(value, Module) and "._overlays." not in value.name

    def _describe(self, owner: Value) -> str:
        match owner:
            case (Class() as cls) | Instance(cls) | Super(cls):
                theirs = self.hierarchy.from_the_tree(cls)[0]
                return f"{theirs.node.name} at {theirs.place}"
            case Module(name) if scope := self.sources.scope(name):
                return scope.source.place(scope.node)
        return "the tree"
