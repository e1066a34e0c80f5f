"""Where the names of a scope, and the attributes of a class's instances, get their values."""

import ast
import functools
from collections.abc import Iterator
from typing import NamedTuple

from patcher.syntax.names import bound_by
from patcher.syntax.outline import Definition, children, statements

Steps = tuple[int | None, ...]  # Into the value: an index when unpacking, None when iterating.


class Binding(NamedTuple):
    node: ast.AST
    value: ast.expr | None = None
    steps: Steps = ()


@functools.lru_cache(maxsize=4096)
def names_of(scope: ast.AST) -> dict[str, list[Binding]]:
    """A function's parameters are among them. Names that `:=` and `match` bind are not."""
    found: dict[str, list[Binding]] = {}
    if isinstance(scope, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        found = {parameter.arg: [Binding(parameter)] for parameter in parameters(scope.args)}
    # In a module or a class, only what a name ends up as matters.
    final = set(children(scope)) if isinstance(scope, ast.Module | ast.ClassDef) else set()
    for statement in _steps_of(scope):
        for target, binding in _targets(statement):
            if isinstance(target, ast.Name) and statement in final and _is_whole(binding):
                found[target.id] = [binding]
            elif isinstance(target, ast.Name):
                found.setdefault(target.id, []).append(binding)
    return found


@functools.lru_cache(maxsize=1024)
def attributes_of(
    body: ast.ClassDef,
) -> dict[str, list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, Binding]]]:
    """Each `self.NAME = ...`, with the method that it stands in."""
    found: dict[str, list[tuple[ast.FunctionDef | ast.AsyncFunctionDef, Binding]]] = {}
    for method in statements(body, enter_definitions=False):
        if isinstance(method, ast.FunctionDef | ast.AsyncFunctionDef):
            own = [parameter.arg for parameter in parameters(method.args)[:1]]
            for statement in statements(method):
                for target, binding in _targets(statement):
                    match target:
                        case ast.Attribute(ast.Name(receiver), name) if receiver in own:
                            found.setdefault(name, []).append((method, binding))
    return found


def parameters(signature: ast.arguments) -> list[ast.arg]:
    named = [*signature.posonlyargs, *signature.args, *signature.kwonlyargs]
    return [*named, *filter(None, (signature.vararg, signature.kwarg))]


def own_expressions(node: ast.AST) -> Iterator[ast.expr]:
    """The outermost ones that are evaluated, without those of any statement under it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr):
            if child is not getattr(node, "annotation", None):
                yield child
        elif not isinstance(child, ast.stmt):
            yield from own_expressions(child)


def decorator_names(node: ast.AST) -> set[str]:
    """The last word of each, such as `dataclass` for `@dataclasses.dataclass(frozen=True)`."""
    called = (getattr(each, "func", each) for each in getattr(node, "decorator_list", ()))
    return {getattr(each, "attr", None) or getattr(each, "id", "") for each in called}


def _steps_of(scope: ast.AST) -> Iterator[ast.AST]:
    if isinstance(scope, ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp):
        yield from scope.generators
    elif not isinstance(scope, ast.Lambda):
        yield from statements(scope, enter_definitions=False)


def _is_whole(binding: Binding) -> bool:
    return not isinstance(binding.node, ast.For)


def _targets(node: ast.AST) -> Iterator[tuple[ast.expr, Binding]]:
    if isinstance(node, ast.Assign):
        for target in node.targets:
            yield from _unpacked(target, Binding(node, node.value))
    elif isinstance(node, ast.AnnAssign):
        yield node.target, Binding(node, node.value)
    elif isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
        yield from _unpacked(node.target, Binding(node, node.iter, (None,)))
    elif isinstance(node, ast.With | ast.AsyncWith):
        for target in filter(None, (item.optional_vars for item in node.items)):
            yield from _unpacked(target, Binding(node))
    elif isinstance(node, ast.Try):
        yield from ((ast.Name(each.name), Binding(each)) for each in node.handlers if each.name)
    elif isinstance(node, ast.Import | ast.ImportFrom):
        for index, name in enumerate(bound_by(node)):
            yield ast.Name(name), Binding(node, None, (index,))
    elif isinstance(node, Definition) and not decorator_names(node) & {"setter", "deleter"}:
        yield ast.Name(node.name), Binding(node)


def _unpacked(target: ast.expr, binding: Binding) -> Iterator[tuple[ast.expr, Binding]]:
    if isinstance(target, ast.Tuple | ast.List):
        if any(isinstance(part, ast.Starred) for part in target.elts):
            binding = Binding(binding.node)
        for index, part in enumerate(target.elts):
            inner = part.value if isinstance(part, ast.Starred) else part
            yield from _unpacked(inner, binding._replace(steps=(*binding.steps, index)))
    else:
        yield target, binding
