"""Guard a chunk's cumulative decay. These overflow in float32 too."""

import ast
import itertools

from .flow import Flow
from .guards import Guard, Guards
from .operations import CASTS, CLAMPS, MASKS, Operation


def guard_decay(flow: Flow, guards: Guards) -> None:
    masked = {it for op in map(flow.read, flow.nodes) if op.name in MASKS for it in op.operands}
    for node in flow.nodes:
        if flow.read(node).name not in ("exp", "exp2"):
            continue
        [exponent] = flow.read(node).operands
        sums = [op for op in map(flow.read, flow.lineage(exponent)) if op.name == "cumsum"]
        for [steps] in (op.operands for op in sums):
            if not any(map(_has_floor, map(flow.read, flow.history(steps)))):
                guards.around[steps].add(Guard.FLOOR)
        if node not in masked and _is_unmasked_between_tokens(exponent, flow):
            guards.around[exponent].add(Guard.CEILING)


def _has_floor(operation: Operation) -> bool:
    if operation.name in ("clamp", "clip"):
        low = operation.keywords.get("min") or next(iter(operation.arguments), None)
        return low is not None and ast.unparse(low) != "None"
    return operation.name in ("clamp_min", "maximum")


def _is_unmasked_between_tokens(exponent: ast.expr, flow: Flow) -> bool:
    """Whether it is `g[i] - g[j]` for every i and j."""
    for operation in map(flow.read, flow.history(exponent)):
        if operation.name == "sub":
            left, *right = (_spread(side, flow) for side in operation.operands)
            return [left] == right
        if operation.name in MASKS | CLAMPS | {"add", "mul"}:
            return False
    return False


def _spread(side: ast.expr, flow: Flow) -> tuple[str, ...]:
    """What is spread over rows or columns here: its variables, and the parts taken of them."""

    def only_spreads(node: ast.expr) -> bool:
        reshaping = {"unsqueeze", "transpose", "expand", "index", *CASTS}
        return isinstance(node, ast.Name) or flow.read(node).name in reshaping

    steps = list(flow.history(side))
    views = list(itertools.takewhile(only_spreads, steps))
    indices = [it.slice for it in views if isinstance(it, ast.Subscript)]
    parts = (ast.unparse(part) for index in indices for part in getattr(index, "elts", [index]))
    source = steps[min(len(views), len(steps) - 1)]
    return ast.unparse(source), *(part for part in parts if part not in (":", "...", "None"))
