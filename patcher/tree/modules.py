"""Follow imports through a root's files, without running any."""

import ast
import posixpath
import sys
from collections.abc import Sequence

from patcher.syntax.names import bindings, bound_by, imported_by
from patcher.syntax.outline import statements
from patcher.syntax.source import BadSource, parse
from patcher.tree.filesystem import Filesystem, Kind

# The packages that are patched. Others, such as torch, make many of their names in native code,
# so only their presence can be read from the files.
PACKAGES = ("vllm", "transformers")


class Missing(Exception):
    """The tree has the package, but not the module or name."""


class Unknowable(Exception):
    """The files can't tell, as when the root lacks the whole package."""


class Modules:
    def __init__(self, files: Filesystem, sites: Sequence[str]) -> None:
        self._files = files
        self._sites = sites
        self._found: dict[str, str] = {}
        self._sources: dict[str, bytes] = {}

    def path(self, module: str) -> str:
        """The file of a module, or the folder of a namespace package."""
        if module not in self._found:
            self._found[module] = self._search(module)
        return self._found[module]

    def source(self, module: str) -> bytes:
        """A namespace package's is empty."""
        if module not in self._sources:
            path = self.path(module)
            if path.endswith(".so"):
                raise Unknowable(f"{module} is compiled")
            file = self._files.load(path)
            self._sources[module] = file.data if file else b""
        return self._sources[module]

    def definition(
        self, module: str, name: str, trail: frozenset[str] = frozenset()
    ) -> ast.stmt | None:
        """The statement that defines a name, behind any re-exports. None if it is a module."""
        path, step = self.path(module), f"{module}.{name}"
        tree = parse(self.source(module), path)
        is_package = not path.endswith(".py") or path.endswith("/__init__.py")
        package = module if is_package else module.rpartition(".")[0]

        names = bindings(tree) if step not in trail else {}
        if statement := names.get(name):
            return self._follow(statement, name, module, package, trail | {step})
        if is_package and self._exists(step):
            return None
        for statement in statements(tree, enter_definitions=False) if "*" in names else ():
            for star in (item for item in imported_by(statement, package) if item.name == "*"):
                try:
                    return self.definition(star.module, name, trail | {step})
                except Missing:
                    continue
        if "__getattr__" in names:
            raise Unknowable(f"{module} makes its names at run time")
        raise Missing(f"{path} has no {name}")

    def require(self, module: str, name: str | None) -> None:
        """Raise unless the import would find something."""
        if not is_patchable(module):
            self.path(module.partition(".")[0])
        elif name in (None, "*"):
            self.path(module)
        else:
            self.definition(module, name)

    def require_class(self, module: str, name: str) -> None:
        if not isinstance(self.definition(module, name), ast.ClassDef):
            raise Missing(f"{name} in {self.path(module)} is not a class")

    def _follow(
        self, statement: ast.stmt, name: str, module: str, package: str, trail: frozenset[str]
    ) -> ast.stmt | None:
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Name):
            try:
                return self.definition(module, statement.value.id, trail)
            except Missing:  # A builtin, say. The alias itself exists.
                return statement
        if not isinstance(statement, ast.ImportFrom):
            return statement
        source = imported_by(statement, package)[bound_by(statement).index(name)]
        try:
            return self.definition(source.module, source.name or name, trail)
        except (Missing, Unknowable, BadSource):
            if is_patchable(source.module):
                raise
            return statement

    def _exists(self, module: str) -> bool:
        try:
            self.path(module)
        except Missing:
            return False
        return True

    def _search(self, module: str) -> str:
        parent, _, name = module.rpartition(".")
        folders = [self.path(parent).removesuffix("/__init__.py")] if parent else self._sites
        for folder in folders:
            stem = posixpath.join(folder, name)
            for path in (f"{stem}/__init__.py", f"{stem}.py", f"{stem}.so"):
                if self._files.find(path):
                    return path
            for path in self._files.children(folder, f"{name}.*.so"):
                return path
        for folder in folders:
            if self._files.find(posixpath.join(folder, name), Kind.FOLDER):
                return posixpath.join(folder, name)
        if parent:
            raise Missing(f"the tree has no module {module}")
        raise Unknowable(f"the root has no {module}")


def is_patchable(module: str) -> bool:
    return module.partition(".")[0] in PACKAGES


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names
