"""Multiply out a schema's references and branches into clauses, of which a value must fit one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from vllm._overlays.qwen3_output.schema import follow

from . import keywords
from .refusals import Budget, refusal
from .relaxing import relaxed

MAX_CLAUSES = 4096  # For one value.
MAX_ENUM = 4096
MAX_POINTER = 512  # Characters kept from the end of a JSON pointer, since each Part stores one.
MAX_INDIRECTION = 32  # References and branches within each other, for one value.

Scalar = tuple[bool, Any]  # A constant with whether it is a bool, since in Python True equals 1.


def scalar(value: Any) -> Scalar:
    return isinstance(value, bool), value


@dataclass(frozen=True, eq=False)
class Part:
    """One subschema of the document. In a clause, only the keywords that don't branch count."""

    pointer: str
    body: dict[str, Any]
    scalars: dict[Scalar, Any] | None = None  # What is left of an `enum` or a `const`.
    is_stated: bool = True  # False for a rule that we add, and that no validator knows.


Parts = tuple[Part, ...]  # Subschemas that a value must all fit.


class Clause(NamedTuple):
    parts: Parts = ()
    excluded: Parts = ()  # The other branches of each `oneOf`, which a value must not fit.


class Document:
    def __init__(self, root: Any, budget: Budget, is_strict: bool) -> None:
        self.budget, self.is_strict = budget, is_strict
        self._source = root
        self._parts: dict[int, Part] = {}
        self._clauses: dict[Part, list[Clause]] = {}
        self.root = self._part(root, "#", "schema")

    def child(self, part: Part, keyword: str, key: str | int | None = None) -> Part:
        body, pointer = part.body[keyword], f"{part.pointer}/{keyword}"
        if key is not None:
            body, pointer = body[key], f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}"
        return self._part(body, pointer[-MAX_POINTER:], keyword)

    def clauses(self, parts: Parts) -> list[Clause]:
        return self._product([self._expand(part, ()) for part in parts], pointer_of(parts))

    def _part(self, body: Any, pointer: str, keyword: str) -> Part:
        if isinstance(body, bool):
            return Part(pointer, {"not": not body})
        if not isinstance(body, dict):
            if not self.is_strict:
                return Part(pointer, {})
            raise refusal(keyword, pointer, "a schema must be an object or a boolean")
        if id(body) not in self._parts:
            if self.is_strict:
                keywords.check(body, pointer)
            self._parts[id(body)] = Part(pointer, body if self.is_strict else relaxed(body))
        return self._parts[id(body)]

    def _expand(self, part: Part, path: Parts) -> list[Clause]:
        if part in path:
            raise refusal("$ref", path[-1].pointer, "it leads back to itself with no value between")
        if len(path) > MAX_INDIRECTION:
            why = f"references and branches nest over {MAX_INDIRECTION} deep"
            raise refusal("schema", part.pointer, why)
        if part not in self._clauses:
            clauses = self._product(self._choices(part, (*path, part)), part.pointer)
            if part.body.get("nullable") is True:
                clauses.append(Clause((Part(part.pointer, {"type": "null"}),)))
            self._clauses[part] = clauses
        return self._clauses[part]

    def _choices(self, part: Part, path: Parts) -> list[list[Clause]]:
        body = part.body
        choices = [[Clause((part,))] if body.get("not", False) is False else []]
        if "$ref" in body:
            target = follow(body["$ref"], self._source)
            if target is None:
                raise refusal("$ref", part.pointer, f"{body['$ref']} is not in this schema")
            choices.append(self._expand(self._part(target, body["$ref"], "$ref"), path))
        choices += [self._expand(branch, path) for branch in self._branches(part, "allOf")]
        if "anyOf" in body:
            branches = self._branches(part, "anyOf")
            choices.append([clause for b in branches for clause in self._expand(b, path)])
        if "oneOf" in body:
            choices += self._one_of(part, path)
        if "enum" in body:
            choices.append(self._constants(body["enum"], "enum", part.pointer))
        if "const" in body:
            choices.append(self._constants([body["const"]], "const", part.pointer))
        return choices

    def _branches(self, part: Part, keyword: str) -> Parts:
        return tuple(self.child(part, keyword, n) for n in range(len(part.body.get(keyword, ()))))

    def _one_of(self, part: Part, path: Parts) -> list[list[Clause]]:
        branches = self._branches(part, "oneOf")
        expanded = [self._expand(branch, path) for branch in branches]
        others = _may_overlap(expanded) if self.is_strict else ([] for _ in branches)
        clauses = []
        for own, indexes in zip(expanded, others):
            self.budget.spend(1 + len(own) * len(indexes), "oneOf", part.pointer)
            rest = tuple(branches[n] for n in indexes)
            clauses += [Clause(clause.parts, clause.excluded + rest) for clause in own]
        # Pydantic doesn't require a tag that has a default, yet only the tag tells them apart.
        tag = follow("#/discriminator/propertyName", part.body)
        if not isinstance(tag, str):
            return [clauses]
        return [clauses, [Clause((Part(part.pointer, {"required": [tag]}, is_stated=False),))]]

    def _constants(self, values: list[Any], keyword: str, pointer: str) -> list[Clause]:
        """An array or an object becomes the schema that only it fits."""
        if len(values) > MAX_ENUM:
            raise refusal(keyword, pointer, f"it has over {MAX_ENUM} values")
        self.budget.spend(len(values), keyword, pointer)
        parts, scalars = [], {}
        for value in values:
            if isinstance(value, list):
                items = [{"const": item} for item in value]
                body = {"prefixItems": items, "items": False, "minItems": len(value)}
                parts.append(Part(pointer, {"type": "array", **body}))
            elif isinstance(value, dict):
                members = {key: {"const": item} for key, item in value.items()}
                body = {"properties": members, "required": [*value], "additionalProperties": False}
                parts.append(Part(pointer, {"type": "object", **body}))
            elif isinstance(value, float) and not keywords.is_number(value):
                raise refusal(keyword, pointer, "numbers must be finite")
            else:
                scalars[scalar(value)] = value
        return [Clause((part,)) for part in (Part(pointer, {}, scalars), *parts)]

    def _product(self, choices: Iterable[list[Clause]], pointer: str) -> list[Clause]:
        clauses = [Clause()]
        for options in choices:
            if len(clauses) * len(options) > MAX_CLAUSES:
                raise refusal("anyOf", pointer, f"it has over {MAX_CLAUSES} alternatives")
            clauses = [
                Clause(distinct(a.parts + b.parts), distinct(a.excluded + b.excluded))
                for a in clauses
                for b in options
            ]
            size = sum(len(clause.parts) + len(clause.excluded) for clause in clauses)
            self.budget.spend(size, "allOf", pointer)
        return clauses


def _may_overlap(branches: list[list[Clause]]) -> Iterator[list[int]]:
    """For each branch, the others that a value of it may fit. Constants meet only their equals."""
    constants = [_only_constants(clauses) for clauses in branches]
    unbounded = {index for index, values in enumerate(constants) if values is None}
    holders: dict[Scalar, list[int]] = {}
    for index, values in enumerate(constants):
        for value in values or ():
            holders.setdefault(value, []).append(index)
    for index, values in enumerate(constants):
        if values is None:
            others = set(range(len(branches)))
        else:
            others = unbounded.union(*(holders[value] for value in values))
        yield sorted(others - {index})


def _only_constants(clauses: list[Clause]) -> set[Scalar] | None:
    """The constants that fit these clauses, or None if other values may fit too."""
    values: set[Scalar] = set()
    for clause in clauses:
        scalars = next((part.scalars for part in clause.parts if part.scalars is not None), None)
        if scalars is None:
            return None
        values.update(scalars)
    return values


def pointer_of(parts: Parts) -> str:
    return parts[0].pointer if parts else "#"


def distinct(parts: Iterable[Part]) -> Parts:
    return tuple(dict.fromkeys(parts))
