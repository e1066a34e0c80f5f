"""One installed package, and how to find them all."""

import ast
import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from patcher.syntax.patterns import Pattern
from patcher.syntax.source import parse
from patcher.tree.filesystem import Filesystem, Kind
from patcher.tree.modules import Modules

# Walking a whole image would take minutes, so look where Pythons, virtual environments and conda
# keep their packages. The root itself counts, for a folder that just holds `vllm/`.
_PREFIXES = (
    "/usr/local/*",
    "/usr/local",
    "/usr",
    "/opt/*",
    "/opt/*/envs/*",
    "/root/*",
    "/root/*/envs/*",
    "/home/*/*",
    "/*venv*",
    "",
)
_SITES = [f"{prefix}/lib*/python3*/*-packages" for prefix in _PREFIXES] + ["/"]


@dataclass(frozen=True)
class Installation:
    files: Filesystem
    package: str
    path: str  # The package's folder, without links.
    reached_as: tuple[str, ...]
    sites: tuple[str, ...]  # Where its imports are looked for, its own folder first.

    @cached_property
    def version(self) -> str | None:
        """The distribution's version, which names the vendor where the package's own doesn't."""
        if version := distribution_version(self.files, posixpath.dirname(self.path), self.package):
            return version
        for name in ("_version.py", "version.py", "__init__.py"):
            if found := re.search(rb"^__version__\b.*= *['\"](\d.*?)['\"]", self.read(name), re.M):
                return found[1].decode(errors="replace")
        return None

    @cached_property
    def modules(self) -> Modules:
        return Modules(self.files, self.sites)

    def has(self, name: str) -> bool:
        return self.files.find(posixpath.join(self.path, name)) is not None

    def read(self, name: str) -> bytes:
        """A file of the package. One that is absent reads as empty."""
        file = self.files.load(posixpath.join(self.path, name))
        return file.data if file else b""

    def syntax(self, name: str) -> ast.Module:
        return parse(self.read(name), posixpath.join(self.path, name))

    def holds(self, name: str, code: str, within: str = "") -> bool:
        """Whether a file of the package has code that matches the pattern."""
        return bool(Pattern(code, within).find(self.syntax(name)))

    def file_of(self, module: str) -> str | None:
        """The source file of one of the package's modules."""
        stem = module.removeprefix(f"{self.package}.").replace(".", "/")
        return next(filter(self.has, (f"{stem}/__init__.py", f"{stem}.py")), None)

    def beside(self, package: str) -> "Installation | None":
        """The installation that this one's `import package` would get."""
        return next(iter(find_installations(self.files, self.sites, package)), None)


def find_sites(files: Filesystem, first: Iterable[str] = ()) -> list[str]:
    """Each folder of packages, under every name that reaches it."""
    found = [path for pattern in (*first, *_SITES) for path in files.glob(pattern)]
    return [path for path in dict.fromkeys(found) if files.find(path, Kind.FOLDER)]


def find_installations(files: Filesystem, sites: Sequence[str], package: str) -> list[Installation]:
    names: dict[str, list[str]] = {}
    for site in sites:
        path = posixpath.join(site, package)
        if files.find(f"{path}/__init__.py"):
            names.setdefault(files.resolve(path), []).append(path)

    def search_order(path: str) -> tuple[str, ...]:
        return tuple(dict.fromkeys(map(files.resolve, (posixpath.dirname(path), *sites))))

    return [
        Installation(files, package, real, tuple(paths), search_order(paths[0]))
        for real, paths in names.items()
    ]


def distribution_version(files: Filesystem, site: str, name: str) -> str | None:
    for folder in files.children(site, f"{name}-*.dist-info"):
        return posixpath.basename(folder).removeprefix(f"{name}-").removesuffix(".dist-info")
    return None
