"""Read a whole schema: the shapes of each value in it, and how much nesting each needs."""

from __future__ import annotations

import contextlib
from typing import Any

from .clauses import Document, Part, Parts, pointer_of, scalar
from .expressions import ANYTHING, Expr
from .keywords import ENFORCED, TYPES
from .refusals import Budget, Unsupported, refusal
from .shapes import (
    Array,
    Constant,
    Float,
    Integer,
    Object,
    Shape,
    ShapeBuilder,
    fits_bounds,
    kind_of,
    stated_types,
)

MAX_DEPTH = 32  # Arrays and objects within each other, in an output.
MAX_SHAPES = 128  # For one value. A mask may have to follow them all at once.

_NEVER = MAX_DEPTH + 1
_TAG_DEPTH = 3  # How far into a value to look for what tells the branches of a `oneOf` apart.


class Schema:
    """In a schema that isn't strict, a value whose rules can't be enforced is held to fewer."""

    def __init__(
        self, root: Any, budget: Budget, is_strict: bool, strings: Expr = ANYTHING
    ) -> None:
        self._document = Document(root, budget, is_strict)
        self.root: Parts = (self._document.root,)
        self._shapes: dict[Parts, list[Shape]] = {}
        self._heights: dict[Parts, int] = {}

        exclusions = self._read(ShapeBuilder(self._document, strings))
        self._measure()
        if not self.shapes(self.root, MAX_DEPTH):
            raise self._why_empty()
        for shape, other in exclusions:
            if self._height(shape) < _NEVER and not self._rules_out(other, shape, _TAG_DEPTH):
                why = "a value of another branch may fit this one too; use anyOf"
                raise refusal("oneOf", other.pointer, why)

    def shapes(self, parts: Parts, depth: int) -> list[Shape]:
        """The shapes that have a value with at most `depth` levels of nesting."""
        return [shape for shape in self._shapes[parts] if self._height(shape) <= depth]

    def fits(self, parts: Parts, depth: int) -> bool:
        return self._heights[parts] <= depth

    def _read(self, builder: ShapeBuilder) -> list[tuple[Shape, Part]]:
        exclusions = []
        pending = [self.root]
        for parts in pending:
            if parts not in self._shapes:
                # The root is never cut down to its type, which would leave a tool no parameters.
                is_exact = self._document.is_strict or parts == self.root
                found = (self._exactly if is_exact else self._if_possible)(parts, builder)
                self._shapes[parts] = [shape for shape, _ in found]
                pending += [child for shape, _ in found for child in _children(shape)]
                exclusions += [(shape, other) for shape, excluded in found for other in excluded]
        return exclusions

    def _exactly(self, parts: Parts, builder: ShapeBuilder) -> list[tuple[Shape, Parts]]:
        """A value's shapes, each with the schemas that it must not fit."""
        found = []
        for clause in self._document.clauses(parts):
            for shape in builder.shapes(clause.parts):
                found.append((shape, clause.excluded))
                cost = 4 + len(clause.parts) + len(clause.excluded)
                self._document.budget.spend(cost, "schema", pointer_of(parts))
        if sum(not isinstance(shape, Constant) for shape, _ in found) > MAX_SHAPES:
            why = f"it has over {MAX_SHAPES} alternatives that aren't constants"
            raise refusal("anyOf", pointer_of(parts), why)
        return found

    def _if_possible(self, parts: Parts, builder: ShapeBuilder) -> list[tuple[Shape, Parts]]:
        """Rules that contradict each other are a mistake. Only `false` and `not` mean no value."""
        with contextlib.suppress(Unsupported):
            found = self._exactly(parts, builder)
            if found or not self._document.clauses(parts):
                return found
        types = {"type": sorted(stated_types(parts) or TYPES)}
        return self._exactly((Part(pointer_of(parts), types),), builder)

    def _measure(self) -> None:
        """Find the least nesting that each value needs. Each round settles another level."""
        self._heights = dict.fromkeys(self._shapes, _NEVER)
        settled = False
        while not settled:
            settled = True
            for parts, shapes in reversed(self._shapes.items()):
                height = min(map(self._height, shapes), default=_NEVER)
                if height < self._heights[parts]:
                    self._heights[parts], settled = height, False

    def _height(self, shape: Shape) -> int:
        if not isinstance(shape, (Array, Object)):
            return 0
        return 1 + max((self._heights[parts] for parts in _needed(shape)), default=0)

    def _why_empty(self) -> Unsupported:
        parts = self.root
        for _ in range(MAX_DEPTH):
            if not self._shapes[parts]:
                stated = ", ".join(key for key in parts[0].body if key in ENFORCED)
                return refusal(stated or "schema", parts[0].pointer, "nothing satisfies it")
            parts = max(_needed(self._shapes[parts][0]), key=self._heights.__getitem__, default=())
            if not parts:
                break
        why = f"nothing satisfies it within {MAX_DEPTH} levels of nesting"
        return refusal("required", pointer_of(parts), why)

    def _rules_out(self, other: Part, shape: Shape, depth: int) -> bool:
        """Whether nothing written for the shape can fit the other. False when in doubt."""
        clauses = self._document.clauses((other,))
        self._document.budget.spend(4 * len(clauses), "oneOf", other.pointer)
        return all(self._clashes(parts, shape, depth) for parts, _ in clauses)

    def _clashes(self, parts: Parts, shape: Shape, depth: int) -> bool:
        kind = kind_of(shape)
        kinds = {kind, "integer"} if isinstance(shape, Float) else {kind}  # 1.0 is an integer.
        if kinds.isdisjoint(stated_types(parts)):
            return True
        for scalars in (part.scalars for part in parts if part.scalars is not None):
            if isinstance(shape, Constant):
                if scalar(shape.value) not in scalars:
                    return True
            elif kinds.isdisjoint(kind_of(Constant(value)) for value in scalars.values()):
                return True
        if isinstance(shape, (Integer, Float)):
            return not fits_bounds(parts, shape.low, shape.high)
        stated = (part for part in parts if part.is_stated)
        return isinstance(shape, Object) and any(self._rejects(p, shape, depth) for p in stated)

    def _rejects(self, part: Part, shape: Object, depth: int) -> bool:
        properties = part.body.get("properties", {})
        for name in part.body.get("required", ()):
            if name not in shape.members and not shape.other_names:
                return True
        for name in shape.required:
            if name not in properties:
                if part.body.get("additionalProperties") is False:
                    return True
            elif depth:
                rule = self._document.child(part, "properties", name)
                values = self._shapes[shape.members[name]]
                if all(self._rules_out(rule, value, depth - 1) for value in values):
                    return True
        return False


def _children(shape: Shape) -> list[Parts]:
    if isinstance(shape, Array):
        return [*shape.prefix, shape.rest]
    return [*shape.members.values(), shape.other_values] if isinstance(shape, Object) else []


def _needed(shape: Shape) -> list[Parts]:
    if isinstance(shape, Array):
        return _children(shape)[: shape.least]
    if isinstance(shape, Object):
        return [parts for name, parts in shape.members.items() if name in shape.required]
    return []
