"""What a module defines, imports and keeps in its tables."""

import ast
import functools
from collections import defaultdict
from typing import NamedTuple

from patcher.syntax.outline import Definition, statements


class Imported(NamedTuple):
    module: str
    name: str | None  # None for `import module`.


@functools.lru_cache(maxsize=256)  # Each import of a module looks here.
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
        return [Imported(alias.name, None) for alias in statement.names]
    if not isinstance(statement, ast.ImportFrom):
        return []
    parts = package.split(".")
    base = parts[: len(parts) + 1 - statement.level] if statement.level else []
    module = ".".join(filter(None, [*base, statement.module]))
    return [Imported(module, alias.name) for alias in statement.names]


def table(module: ast.Module, name: str) -> dict[str, ast.expr]:
    """The text keys of a top-level dict as the module leaves it, where a later entry wins."""
    tables: defaultdict[str, dict[str, ast.expr]] = defaultdict(dict)

    def entries(node: ast.expr) -> dict[str, ast.expr]:
        found = dict(tables[node.id]) if isinstance(node, ast.Name) else {}
        if isinstance(node, ast.Dict):
            for key, value in zip(node.keys, node.values, strict=True):
                if key is None:
                    found.update(entries(value))
                elif isinstance(key, ast.Constant) and isinstance(key.value, str):
                    found[key.value] = value
        elif isinstance(node, ast.Call):  # dict(key=value), or a subclass.
            for keyword in node.keywords:
                found.update(
                    {keyword.arg: keyword.value} if keyword.arg else entries(keyword.value)
                )
        return found

    for statement in statements(module, enter_definitions=False):
        match statement:
            case ast.Assign([ast.Name(target)], value) | ast.AnnAssign(
                ast.Name(target), _, ast.expr() as value
            ):
                tables[target] = entries(value)
            case ast.Assign([ast.Subscript(ast.Name(target), ast.Constant(str(key)))], value):
                tables[target][key] = value
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(target), "update"), [value])):
                tables[target].update(entries(value))
    return tables[name]


def strings(node: ast.AST) -> list[str]:
    return [
        child.value
        for child in ast.walk(node)
        if isinstance(child, ast.Constant) and isinstance(child.value, str)
    ]
