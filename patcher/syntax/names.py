"""What a module defines, imports and keeps in its tables."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from patcher.syntax.patterns import Definition, statements


class Imported(NamedTuple):
    module: str
    name: str | None  # None for `import module`.
    line: int


def bindings(module: ast.Module) -> dict[str, ast.stmt]:
    """Each top-level name, with the last statement that binds it."""
    return {
        name: statement
        for statement in statements(module, enter_definitions=False)
        for name in bound_by(statement)
    }


def bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, Definition):
        return [statement.name]
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        targets = [statement.target]
    else:
        return []
    return [
        node.id
        for target in targets
        for node in ast.walk(target)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]


def imported_by(statement: ast.stmt, package: str) -> list[Imported]:
    """What one statement imports. Relative imports start at `package`."""
    if isinstance(statement, ast.Import):
        return [Imported(alias.name, None, statement.lineno) for alias in statement.names]
    if not isinstance(statement, ast.ImportFrom):
        return []
    parts = package.split(".")
    base = parts[: len(parts) + 1 - statement.level] if statement.level else []
    module = ".".join(filter(None, [*base, statement.module]))
    return [Imported(module, alias.name, statement.lineno) for alias in statement.names]


def tables(module: ast.Module) -> Iterator[tuple[str, str, ast.expr]]:
    """The table's name, the key and the value, for each text key of each top-level dict."""
    for name, statement in bindings(module).items():
        table = getattr(statement, "value", None)
        if isinstance(table, ast.Dict):
            for key, value in zip(table.keys, table.values, strict=True):
                if isinstance(key, ast.Constant) and isinstance(key.value, str):
                    yield name, key.value, value


def strings(node: ast.AST) -> list[str]:
    return [
        child.value
        for child in ast.walk(node)
        if isinstance(child, ast.Constant) and isinstance(child.value, str)
    ]
