"""Where the values in a run of statements come from."""

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from patcher.syntax.outline import statements

from .operations import PRODUCTS, Reader


class Binding(NamedTuple):
    target: ast.expr
    value: ast.expr
    # In `q, k = (f(x) for x in (q, k))` each target has the value f(x), with its own x.
    variable: str = ""
    item: ast.expr | None = None


def bindings_of(statement: ast.stmt) -> list[Binding]:
    match statement:
        case ast.Assign(targets, value):
            return [binding for target in targets for binding in _paired(target, value)]
        case ast.AnnAssign(target, _, ast.expr() as value):
            return [Binding(target, value)]
    return []


def _paired(target: ast.expr, value: ast.expr) -> list[Binding]:
    if not isinstance(target, ast.Tuple | ast.List):
        return [Binding(target, value)]
    targets = target.elts
    match value:
        case ast.Tuple(items) | ast.List(items) if len(items) == len(targets):
            return list(map(Binding, targets, items))
        case ast.Call(ast.Name("tuple" | "list"), [inner]):
            return _paired(target, inner)
        case (
            ast.ListComp(body, [ast.comprehension(ast.Name(variable), over)])
            | ast.GeneratorExp(body, [ast.comprehension(ast.Name(variable), over)])
            | ast.Call(
                ast.Name("map"), [ast.Lambda(ast.arguments(args=[ast.arg(variable)]), body), over]
            )
        ) if isinstance(over, ast.Tuple | ast.List):
            return [Binding(t, body, variable, i) for t, i in zip(targets, over.elts, strict=False)]
    return [Binding(each, value) for each in targets]


class Flow:
    def __init__(self, block: Sequence[ast.stmt], read: Reader) -> None:
        self.read = read
        self.statements = list(statements(ast.Module(list(block), []), enter_definitions=False))
        self.nodes = [node for statement in block for node in ast.walk(statement)]
        self._bindings = [(s, binding) for s in self.statements for binding in bindings_of(s)]
        self._origins: dict[str, list[ast.AST]] = {}
        for _, (target, value, _, item) in self._bindings:
            self._origins.setdefault(self.root(target), []).extend(filter(None, (value, item)))
        for node in self.nodes:
            if read(node).in_place:
                self._origins.setdefault(self.root(node), []).append(node)

    def root(self, node: ast.AST) -> str:
        """The variable that an expression starts from: `state` in `state[0].mul_(decay)`."""
        while operands := self.read(node).operands:
            node = operands[0]
        return ast.unparse(node)

    def is_contraction(self, node: ast.AST) -> bool:
        """A matrix product, however it is written."""
        operation = self.read(node)
        is_summed = operation.name == "sum" and self.read(operation.operands[0]).name == "mul"
        return is_summed or operation.name in PRODUCTS

    def lineage(self, *nodes: ast.AST, past_contractions: bool = True) -> set[ast.AST]:
        """All that these may be computed from, in any turn of a loop."""
        seen: set[ast.AST] = set()
        waiting = list(nodes)
        while waiting:
            if (node := waiting.pop()) in seen:
                continue
            seen.add(node)
            if isinstance(node, ast.IfExp):
                waiting += (node.body, node.orelse)
            elif isinstance(node, ast.Name | ast.Attribute):
                waiting += self._origins.get(ast.unparse(node), ())
            if past_contractions or not self.is_contraction(node):
                waiting += self.read(node).operands
        return seen

    def variables(self, *nodes: ast.AST) -> set[str]:
        """The names whose values reach the given ones element by element."""
        reached = self.lineage(*nodes, past_contractions=False)
        return {ast.unparse(it) for it in reached if isinstance(it, ast.Name | ast.Attribute)}

    def history(self, node: ast.expr) -> Iterator[ast.expr]:
        """The steps that made a value, last first, along first operands and latest assignments."""
        yield node
        if operands := self.read(node).operands:
            yield from self.history(operands[0])
        elif isinstance(node, ast.Name):
            earlier = [
                binding
                for statement, binding in self._bindings
                if (statement.end_lineno or 0) < node.lineno
                and ast.unparse(binding.target) == node.id
            ]
            for part in filter(None, (earlier[-1].value, earlier[-1].item)) if earlier else ():
                yield from self.history(part)
