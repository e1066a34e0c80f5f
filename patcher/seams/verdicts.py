"""What the check has found so far."""

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

from patcher.seams.values import Scope, Values


class Misfit(NamedTuple):
    overlay: str
    file: str  # Of the side that calls or reads.
    problem: str  # Names both sides, each with its file and line.


class Lack(NamedTuple):
    """An attribute that a class doesn't define. Code that is read later may yet supply it."""

    owners: Values
    attribute: str


@dataclass
class Verdicts:
    overlay: str = ""  # Whose hook or payload is being followed.
    hook_nodes: set[ast.AST] = field(default_factory=set)  # Our code in the tree's files.
    fits: set[ast.AST] = field(default_factory=set)
    misfits: dict[ast.AST, Misfit] = field(default_factory=dict)
    lacks: dict[ast.AST, Lack] = field(default_factory=dict)  # Behind some of the misfits.
    given_up: dict[str, str] = field(default_factory=dict)  # Why, by file.

    def is_ours(self, node: ast.AST, scope: Scope) -> bool:
        return scope.source.is_ours or node in self.hook_nodes

    def misfit(self, node: ast.AST, scope: Scope, problem: str) -> None:
        """`problem` completes a sentence that begins with the node's place."""
        sentence = f"{scope.source.place(node)} {problem}"
        self.misfits.setdefault(node, Misfit(self.overlay, scope.source.path, sentence))
