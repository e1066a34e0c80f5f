"""Supply modules that only the card's image has, and adapt others once they are imported."""

from __future__ import annotations

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any


class Hooks(MetaPathFinder, Loader):
    def __init__(self, package: str, site: Path) -> None:
        self._package = package
        self._site = str(site)
        self._provided: tuple[str, ...] = ()
        self._adapters: dict[str, list[tuple[str, tuple[Any, ...]]]] = {}
        sys.meta_path.insert(0, self)

    def provide(self, *packages: str) -> None:
        """Take these packages from `libraries.MODULES`, whatever is installed."""
        self._provided += packages

    def after(self, module: str, adapter: str, *arguments: Any) -> None:
        """Call "file.function" of this package with the module, once that has run."""
        self._adapters.setdefault(module, []).append((adapter, arguments))

    def find_spec(self, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if fullname.partition(".")[0] in self._provided:
            known = any(f"{name}.".startswith(f"{fullname}.") for name in self._libraries())
            return ModuleSpec(fullname, self, is_package=True) if known else None
        # `python -m` looks in the working directory first, where another vllm/ may lie.
        if fullname == "vllm":
            return PathFinder.find_spec(fullname, [self._site])
        self._refuse_kernel(fullname, path)
        spec = PathFinder.find_spec(fullname, path) if fullname in self._adapters else None
        if spec and spec.origin:
            spec.loader = _Adapting(fullname, spec.origin, self)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        vars(module).update(self._libraries().get(module.__name__, {}))

    def adapt(self, module: ModuleType) -> None:
        for adapter, arguments in self._adapters[module.__name__]:
            file, _, function = adapter.rpartition(".")
            getattr(self._own(file), function)(module, *arguments)

    def _refuse_kernel(self, fullname: str, path: Any) -> None:
        """Of compiled modules, the stage holds only the tree's kernels."""
        staged = [folder for folder in path or [self._site] if folder.startswith(self._site)]
        spec = PathFinder.find_spec(fullname, staged) if staged else None
        if spec and isinstance(spec.loader, ExtensionFileLoader):
            kernel = Path(spec.loader.path).name
            raise ImportError(f"{kernel} is a compiled kernel, which needs the card", name=fullname)

    def _libraries(self) -> dict[str, dict[str, Any]]:
        modules: dict[str, dict[str, Any]] = self._own("libraries").MODULES
        return modules

    def _own(self, file: str) -> ModuleType:
        return importlib.import_module(f"{self._package}.{file}")


class _Adapting(SourceFileLoader):
    def __init__(self, name: str, path: str, hooks: Hooks) -> None:
        super().__init__(name, path)
        self._hooks = hooks

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._hooks.adapt(module)
