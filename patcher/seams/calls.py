"""What a call gives, and whether it binds. Calls of our own functions are followed into them."""

import ast
import contextlib
import functools
from abc import abstractmethod

from patcher.seams import library
from patcher.seams.bindings import decorator_names
from patcher.seams.names import Names
from patcher.seams.signatures import Unbound, bind, positional_names
from patcher.seams.sources import Sources
from patcher.seams.values import (
    UNKNOWN,
    Arguments,
    Class,
    Coroutine,
    Function,
    Instance,
    Items,
    Keywords,
    Library,
    Many,
    Module,
    Parameters,
    Partial,
    Returning,
    Scope,
    Super,
    Table,
    Value,
    Values,
    union,
)
from patcher.seams.verdicts import Verdicts
from patcher.syntax.outline import statements

_DEEPEST = 24  # How many nested calls of our code are followed.


class Misbound(Exception):
    """The message names the function, says where it is, and what is wrong."""


class Calls(Names):
    def __init__(self, sources: Sources, verdicts: Verdicts) -> None:
        super().__init__(sources, verdicts)
        self.entered: set[ast.AST] = set()
        self._frames: dict[object, Scope] = {}
        self._stack: list[ast.AST] = []

    @abstractmethod
    def run(self, scope: Scope) -> None:
        """Judge all of its code."""

    def call(self, callees: Values, arguments: Arguments) -> Values:
        results = []
        for callee in callees:
            try:
                results.append(self.call_one(callee, arguments))
            except Misbound:
                results.append(UNKNOWN)
        return union(results)

    def call_one(self, callee: Value, arguments: Arguments) -> Values:
        """Raises Misbound."""
        match callee:
            case Partial(inner, first):
                return self.call_one(inner, arguments.after(first))
            case Function():
                return self._result(callee, arguments)
            case Class():
                return self._construct(callee, arguments)
            case Library():
                return library.result(callee, arguments, self.call)
            case Returning(result):
                return result
            case Parameters(function):
                return (Parameters(function, tuple(bound(function, arguments).items())),)
        return UNKNOWN

    def frame(self, function: Function, arguments: Arguments | None = None) -> Scope:
        """The scope of one call. Without arguments, of any: only the annotations then tell."""
        given = self._receiver(function)
        if arguments:
            with contextlib.suppress(Unbound):
                given = bind(function.node.args, arguments)
        key = function, *given.items()
        if key not in self._frames:
            self._frames[key] = Scope(function.scope.source, function.node, function.scope, given)
        return self._frames[key]

    def enter(self, function: Function, arguments: Arguments | None = None) -> Values:
        """Follow a call, and give what it returns."""
        node, frame = function.node, self.frame(function, arguments)
        if node not in frame.known and node not in self._stack and len(self._stack) < _DEEPEST:
            frame.known[node] = UNKNOWN
            self._stack.append(node)
            if frame.source.is_ours:
                self.entered.add(node)
                self.run(frame)
            frame.known[node] = union(self.value(each, frame) for each in returned(node))
            self._stack.pop()
        return frame.known.get(node, UNKNOWN)

    def _result(self, function: Function, arguments: Arguments) -> Values:
        bound(function, arguments)
        node, source = function.node, function.scope.source
        annotation = getattr(node, "returns", None)
        if not source.is_ours:
            result = (
                self.declared(annotation, function.scope) if annotation else self.enter(function)
            )
        else:
            is_followed = self.reaches_the_tree((function, *arguments.values))
            result = self.enter(function, arguments) if is_followed else UNKNOWN
            if result == UNKNOWN or is_generator(node):
                result = self.declared(annotation, function.scope)
        if decorator_names(node) & {"contextmanager", "asynccontextmanager"}:
            return UNKNOWN
        return (Coroutine(function, result),) if is_coroutine(function) else result

    def _construct(self, cls: Class, arguments: Arguments) -> Values:
        instance = Instance(cls, arguments if cls.body.source.is_ours else None)
        maker = self.hierarchy.constructor(cls)
        if isinstance(maker, Class):
            for initialise in self.attribute(instance, "__init__") or ():
                self.call_one(initialise, arguments)
        elif maker:
            try:
                bind(maker, arguments)
            except Unbound as reason:
                raise Misbound(f"{cls.node.name}, which at {cls.place} {reason}") from None
        return (instance,)

    def _receiver(self, function: Function) -> dict[str, Values]:
        body, kinds = function.scope, decorator_names(function.node)
        if not isinstance(body.node, ast.ClassDef) or "staticmethod" in kinds:
            return {}
        cls = Class(body.node, body)
        receiver = cls if "classmethod" in kinds else Instance(cls)
        return dict.fromkeys(positional_names(function.node.args)[:1], (receiver,))

    def reaches_the_tree(self, values: Values) -> bool:
        """Whether code that is given these could meet a seam. Most of a parser, say, can't."""
        return any(map(self._reaches_the_tree, values))

    def _reaches_the_tree(self, value: Value) -> bool:
        match value:
            case Function(_, scope):
                is_closure = not isinstance(scope.node, ast.Module | ast.ClassDef)
                return is_closure or not scope.source.is_ours or scope.source.imports_the_tree
            case Class():
                return bool(self.hierarchy.from_the_tree(value))
            case Instance(cls, made_with):
                return self.reaches_the_tree((cls, *(made_with.values if made_with else ())))
            case Partial(callee, arguments):
                return self.reaches_the_tree((callee, *arguments.values))
            case Items(items):
                return self.reaches_the_tree(union(items))
            case Keywords(items):
                return self.reaches_the_tree(union(values for _, values in items))
            case Many(inner) | Table(inner) | Coroutine(_, inner):
                return self.reaches_the_tree(inner)
        return isinstance(value, Super | Parameters | Module)


def bound(function: Function, arguments: Arguments) -> dict[str, Values]:
    try:
        return bind(function.node.args, arguments)
    except Unbound as reason:
        raise Misbound(f"{function.name}, which at {function.place} {reason}") from None


def is_coroutine(function: Function) -> bool:
    node = function.node
    return isinstance(node, ast.AsyncFunctionDef) and not is_generator(node)


@functools.lru_cache(maxsize=4096)
def is_generator(node: ast.AST) -> bool:
    if isinstance(node, ast.Lambda):
        return False
    values = (getattr(line, "value", None) for line in statements(node, enter_definitions=False))
    return any(isinstance(value, ast.Yield | ast.YieldFrom) for value in values)


def returned(node: ast.AST) -> list[ast.expr]:
    if isinstance(node, ast.Lambda):
        return [node.body]
    lines = statements(node, enter_definitions=False)
    return [line.value for line in lines if isinstance(line, ast.Return) and line.value]
