"""Find the torch fallbacks of the delta rule by what they compute, whatever their names.

The rule's mark is a state that corrects itself: `state + key * (value - key @ state)`.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from patcher.syntax.outline import children, definitions, statements

from .flow import Flow, bindings_of
from .operations import ADDED_PRODUCTS, Reader

JUMPS = (ast.Return, ast.Continue, ast.Break)
_ADDITIONS = {"add", "addcmul", *ADDED_PRODUCTS}


@dataclass(frozen=True)
class Fallback:
    """One place where a model computes the rule in torch."""

    name: str  # Of its function, dotted.
    function: ast.FunctionDef
    block: list[ast.stmt]  # The statements that run only on this path. No other may be edited.
    flow: Flow
    state: set[str]  # The variables that hold the recurrent state.
    update: ast.AST  # The addition that corrects it.

    @property
    def readouts(self) -> set[ast.AST]:
        """The products that read the output from the state."""
        flow = self.flow
        products = set(filter(flow.is_contraction, flow.nodes)) - flow.lineage(self.update)
        return {it for it in products if self.state & flow.variables(*flow.read(it).operands)}


def find_fallbacks(module: ast.Module) -> list[Fallback]:
    read = Reader(module)
    found: list[Fallback] = []
    for name, function in definitions(module):
        if isinstance(function, ast.FunctionDef) and not _is_compiled(function):
            for fallback in _fallbacks_in(name, function, read):
                taken = {statement for other in found for statement in other.flow.statements}
                if taken.isdisjoint(fallback.flow.statements):
                    found.append(fallback)
    return found


def _is_compiled(function: ast.FunctionDef) -> bool:
    return any("jit" in ast.unparse(decorator) for decorator in function.decorator_list)


def _fallbacks_in(name: str, function: ast.FunctionDef, read: Reader) -> Iterator[Fallback]:
    whole = Flow(function.body, read)
    for statement in whole.statements:
        for node in () if any(children(statement)) else ast.walk(statement):
            if read(node).name not in _ADDITIONS or not (kept := _kept_state(node, whole)):
                continue
            targets = [b.target for b in bindings_of(statement) if node in ast.walk(b.value)]
            state = {whole.root(it) for it in (kept, *targets)}
            block = _own_block(function, statement, state, whole)
            flow = Flow(block, read)
            if _kept_state(node, flow):
                yield Fallback(name, function, block, flow, state, node)


def _kept_state(addition: ast.AST, flow: Flow) -> ast.expr | None:
    """The term that carries the old state, if the other terms hold its correction."""
    terms = flow.read(addition).operands
    for kept in terms:
        carried = flow.variables(kept)
        for node in flow.lineage(*(term for term in terms if term is not kept)):
            if flow.read(node).name == "sub" and _recalls(flow.read(node).operands, carried, flow):
                return kept
    return None


def _recalls(difference: list[ast.expr], carried: set[str], flow: Flow) -> bool:
    subtracted = flow.lineage(*difference[1:], past_contractions=False)
    products = filter(flow.is_contraction, subtracted)
    return any(carried & flow.variables(*flow.read(it).operands) for it in products)


def _own_block(
    function: ast.FunctionDef, update: ast.stmt, state: set[str], flow: Flow
) -> list[ast.stmt]:
    """Widen from the update until a branch, which may part the fallback from a kernel's path."""
    inner = update
    while True:
        parent, block = next(
            (node, block)
            for node in ast.walk(function)
            for _, block in ast.iter_fields(node)
            if isinstance(block, list) and inner in block
        )
        earlier = block[: block.index(inner)]
        if exits := [number for number, it in enumerate(earlier) if _may_leave(it)]:
            return block[exits[-1] + 1 :]
        # A loop that starts a state anew goes over sequences, and not over tokens.
        is_per_sequence = any(starts_state(it, state, flow) for it in earlier)
        is_token_loop = isinstance(parent, ast.For | ast.While) and not is_per_sequence
        if not (is_token_loop or isinstance(parent, ast.With)):
            return block
        assert isinstance(parent, ast.stmt)
        inner = parent


def starts_state(statement: ast.stmt, state: set[str], flow: Flow) -> bool:
    return any(
        ast.unparse(target) in state and state.isdisjoint(map(flow.root, ast.walk(value)))
        for it in (statement, *statements(statement))
        for target, value, _, _ in bindings_of(it)
    )


def _may_leave(statement: ast.stmt) -> bool:
    jumps = ast.Return if isinstance(statement, ast.For | ast.While) else JUMPS
    inside = statements(ast.Module([statement], []), enter_definitions=False)
    return any(isinstance(it, jumps) for it in inside)
