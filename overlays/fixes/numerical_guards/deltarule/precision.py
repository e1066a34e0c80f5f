"""Make a fallback accumulate in float32, and hand on each result in the dtype that it had.

The function is walked once with dtypes for values. An operand that may be narrower is widened
where it is summed, and is cast back wherever it leaves for code that we don't read or edit.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import replace

from patcher.syntax.outline import statements

from .fallback import JUMPS, Fallback, starts_state
from .flow import bindings_of
from .guards import Guard, Guards
from .operations import CASTS, CLAMPS, COPIES, FACTORIES, PRODUCTS, SUMS, UNKNOWN, Operation
from .values import WIDE, Scope, Value, either, joined, like, promoted

_DEVICE = re.compile("dev|cuda|cpu")
# Sources may turn out to be numbers or None, and torch.cat finds the widest of the rest.
_WIDEST = (
    "torch.cat([torch.empty(0, dtype=getattr(x, 'dtype', x)) for x in [{}]"
    " if isinstance(x, (torch.Tensor, torch.dtype))]).dtype"
)


class Untraceable(Exception):
    """A result could not be given its dtype back."""


def guard_precision(fallback: Fallback, guards: Guards) -> None:
    _Walk(fallback, guards).run()


class _Walk:
    def __init__(self, fallback: Fallback, guards: Guards) -> None:
        self._fallback, self._guards = fallback, guards
        self._flow, self._read = fallback.flow, fallback.flow.read
        self._readouts = fallback.readouts
        self._accumulated = self._flow.lineage(fallback.update, *self._readouts)
        self._start = self._first_with_all_inputs()
        self._is_inside = False
        self._scope: Scope = {}
        self._at_end: Scope = {}
        self._read_later: set[str] = set()
        self._restored: dict[ast.expr, frozenset[str]] = {}
        self._partial: set[ast.expr] = set()

    def run(self) -> None:
        function, last = self._fallback.function, self._fallback.block[-1]
        parameters = (it.arg for it in ast.walk(function.args) if isinstance(it, ast.arg))
        self._scope = {name: like(name) for name in parameters}
        self._block(function.body)

        handed_on = [ast.Name(name) for name in sorted(self._read_later & set(self._at_end))]
        for name in handed_on:
            self._restore(name, self._at_end[name.id])
        for node in self._partial:  # Scaling one term of a sum would change the sum's direction.
            self._guards.around[node].discard(Guard.FIT)
        self._note_dtypes()
        side = self._guards.before if isinstance(last, JUMPS) else self._guards.after
        for name in handed_on:
            side.append((last, f"{name.id} = {ast.unparse(self._guards.applied_to(name))}"))

    def _first_with_all_inputs(self) -> ast.stmt:
        """Inputs' dtypes are noted before this statement, so none may be fetched after it."""
        start, *rest = block = self._fallback.block
        for statement, following in zip(block, rest, strict=False):
            if self._fallback.update in ast.walk(statement):
                break
            values = [b.value for s in (statement, *statements(statement)) for b in bindings_of(s)]
            is_loaded = starts_state(statement, self._fallback.state, self._flow) and any(
                isinstance(it, ast.Subscript | ast.Attribute) for it in values
            )
            if is_loaded or any(map(self._read.calls_unknown_code, values)):
                start = following
        return start

    def _note_dtypes(self) -> None:
        names: dict[frozenset[str], str] = {}
        for node, sources in self._restored.items():
            if not sources:
                raise Untraceable(ast.unparse(node))
            name = names.setdefault(sources, f"unguarded_dtype_{len(names)}")
            self._guards.dtypes[node] = name
        for sources, name in names.items():
            widest = _WIDEST.format(", ".join(sorted(sources)))
            self._guards.before.append((self._start, f"{name} = {widest}"))

    # Statements

    def _block(self, block: Sequence[ast.stmt]) -> None:
        for statement in block:
            if statement is self._start:
                self._is_inside = True
                for name, value in self._scope.items():
                    sources = frozenset([name] if value.is_bound else [])
                    self._scope[name] = replace(value, sources=sources, is_changed=False)
            self._statement(statement)
            if statement is self._fallback.block[-1]:
                self._is_inside = False
                self._at_end = {name: it for name, it in self._scope.items() if it.is_changed}

    def _branches(self, *blocks: Sequence[ast.stmt]) -> None:
        entry, ends = self._scope, []
        for block in blocks:
            self._scope = dict(entry)
            self._block(block)
            if not (block and isinstance(block[-1], ast.Return | ast.Raise)):
                ends.append(self._scope)
        self._scope = joined(*ends)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.If(_, body, orelse):
                self._branches(body, orelse)
            case ast.Try(body, handlers, orelse, finalbody):
                self._branches([*body, *orelse], *(handler.body for handler in handlers))
                self._block(finalbody)
            case ast.With(_, body):
                self._block(body)
            case ast.For() | ast.While():
                if isinstance(statement, ast.For):
                    over = (self._scope.get(name, Value()) for name in _names(statement.iter))
                    item = replace(promoted(*over), is_bound=True)
                    self._scope.update(dict.fromkeys(_names(statement.target), item))
                for _ in range(2):  # The second turn sees what the first left.
                    self._branches(statement.body, [])
            case ast.Return(ast.expr() as value):
                self._hand_over(value)
            case ast.Expr(value):
                self._evaluate(value)
            case ast.AugAssign(ast.Name(name), _, ast.List() as items):
                self._scope[name] = self._evaluate(items)
            case ast.AugAssign():
                self._operation(statement, self._read(statement))
            case _:
                self._assign(statement)

    def _assign(self, statement: ast.stmt) -> None:
        results = []
        for binding in bindings_of(statement):
            outer = self._scope
            if binding.item:
                self._scope = {**outer, binding.variable: self._evaluate(binding.item)}
            results.append((binding, self._evaluate(binding.value)))
            self._scope = outer
        for (target, node, _, _), value in results:
            if not isinstance(target, ast.Name):
                self._store(target, node, value)
                continue
            is_new = self._read(node).name in FACTORIES | COPIES
            if is_new and target.id in self._fallback.state:
                value = self._widen(node, value)
            self._scope[target.id] = replace(value, is_bound=True)

    def _store(self, target: ast.expr, node: ast.expr, value: Value) -> None:
        name = self._flow.root(target)
        buffer = self._scope.get(name, Value())
        if not buffer.is_wide:
            value = self._restore(node, value)
            value = self._fit(node, value) if name in self._scope else value
        if name in self._scope:
            self._scope[name] = _holding(buffer, value)

    # Expressions

    def _evaluate(self, node: ast.expr) -> Value:
        if (operation := self._read(node)) is not UNKNOWN:
            return self._operation(node, operation)
        match node:
            case ast.Name(name):
                value = self._scope.get(name, Value())
                if value.is_changed and not self._is_inside:
                    self._read_later.add(name)
                    return Value()
                return value
            case ast.Attribute(ast.Name("torch"), "float32" | "float"):
                return WIDE
            case ast.Attribute(ast.Name("torch" | "self")):
                return like(ast.unparse(node))
            case ast.Attribute(tensor, "dtype"):
                return replace(self._evaluate(tensor), is_output=False)
            case ast.IfExp(_, one, other):
                return either(self._evaluate(one), self._evaluate(other))
            case ast.Call(ast.Attribute(ast.Name(name), "append"), [item]) if name in self._scope:
                self._scope[name] = self._hand_over(item)
            case ast.Call(function, arguments, keywords):
                for argument in (*arguments, *(keyword.value for keyword in keywords)):
                    self._hand_over(argument)
                if isinstance(function, ast.Attribute) and not function.attr.endswith("_"):
                    self._hand_over(function.value)
            case ast.Tuple(parts) | ast.List(parts) | ast.Dict(_, parts):
                return promoted(*map(self._hand_over, parts))
            case ast.ListComp(part) | ast.GeneratorExp(part) | ast.Starred(part):
                return self._hand_over(part)
        return Value()

    def _operation(self, node: ast.AST, operation: Operation) -> Value:
        name, operands = operation.name, operation.operands
        values = list(map(self._evaluate, operands))
        result = promoted(*values)
        if name == "add":
            self._partial |= result.fitted
        if dtype := self._dtype_asked(operation):
            if operands and name in CASTS and not dtype.is_wide:
                result = self._fit(operands[0], result)
            result = _holding(dtype, result)
        elif name in PRODUCTS:
            result = self._product(node, operation, values)
        elif node in self._accumulated and not result.is_wide and self._may_overflow(operation):
            result = self._widen(self._first_tensor(operands[0]), result)

        if name in CLAMPS | PRODUCTS | {"normalize", "safe_normalize"} or node in self._readouts:
            result = replace(result, is_output=node in self._readouts)
        if operation.in_place:
            result = _holding(values[0], result)
            if (root := self._flow.root(node)) in self._scope:
                self._scope[root] = _holding(self._scope[root], result)
        return result

    def _dtype_asked(self, operation: Operation) -> Value | None:
        if dtype := operation.keywords.get("dtype"):
            return self._evaluate(dtype)
        if operation.name in ("float", *FACTORIES):
            return WIDE
        if operation.name in ("half", "bfloat16"):
            return like(f"torch.{operation.name}")
        asked = [it for it in operation.arguments if not _DEVICE.search(ast.unparse(it))]
        return self._evaluate(asked[0]) if asked and operation.name in CASTS else None

    def _product(self, node: ast.AST, operation: Operation, values: list[Value]) -> Value:
        is_changed = any(it.is_changed for it in values)
        if operation.in_place and not values[0].is_wide:
            for operand in operation.operands[1:] if is_changed else ():
                self._guards.around[operand].add(Guard.RESTORE)
                self._guards.dtypes[operand] = f"{self._flow.root(node)}.dtype"
        elif is_changed or (node in self._accumulated and not promoted(*values).is_wide):
            values = list(map(self._widen, operation.operands, values))
        return promoted(*values)

    def _may_overflow(self, operation: Operation) -> bool:
        is_rate = operation.name == "exp" and "A_log" in self._flow.root(operation.operands[0])
        return is_rate or operation.name in SUMS

    def _first_tensor(self, node: ast.expr) -> ast.expr:
        """A factor to widen, so that the product that is summed doesn't overflow first."""
        operation = self._read(node)
        if operation.name not in ("mul", "pow", "square"):
            return node
        factors = operation.operands if operation.name == "mul" else operation.operands[:1]
        is_square = len(set(map(ast.unparse, factors))) == 1
        for factor in factors:
            is_state = ast.unparse(factor) in self._fallback.state
            if is_square or is_state or self._read(factor).operands:
                return self._first_tensor(factor)
        return node

    # Guards

    def _widen(self, node: ast.expr, value: Value) -> Value:
        if value.is_wide or not self._is_inside:
            return value
        self._guards.around[node].add(Guard.WIDEN)
        return value.widened()

    def _fit(self, node: ast.expr, value: Value) -> Value:
        if not (value.is_output and value.is_wide and node in self._flow.nodes):
            return value
        self._guards.around[node].add(Guard.FIT)
        return replace(value, is_output=False, fitted=frozenset([node]))

    def _hand_over(self, node: ast.expr) -> Value:
        """To other code, or into a container. A dtype that a guard changed goes as it is."""
        if isinstance(node, ast.IfExp):  # One side may be None.
            return either(self._hand_over(node.body), self._hand_over(node.orelse))
        is_dtype = ast.unparse(node).endswith("dtype")
        return Value() if is_dtype else self._restore(node, self._evaluate(node))

    def _restore(self, node: ast.expr, value: Value) -> Value:
        if not value.is_changed:
            return value
        self._guards.around[node].add(Guard.RESTORE)
        if value.is_output:
            self._guards.around[node].add(Guard.FIT)
        self._restored[node] = value.sources
        return Value(sources=value.sources, fitted=frozenset([node]))


def _holding(container: Value, content: Value) -> Value:
    """The dtype of the one, with the contents of the other."""
    return replace(container, is_output=content.is_output, fitted=content.fitted)


def _names(node: ast.expr) -> list[str]:
    return [it.id for it in ast.walk(node) if isinstance(it, ast.Name)]
