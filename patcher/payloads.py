"""Load an overlay's payload on the host, for those that need only the standard library."""

import functools
import importlib.util
import sys
from types import ModuleType

from patcher import extensions


@functools.cache
def load_payload(overlay: str, module: str = "__init__") -> ModuleType:
    name = f"_patcher_payload_{overlay}_{module}".replace("-", "_")
    declaration = extensions.built_in(extensions.OVERLAYS)[overlay].path
    source = declaration.with_name("payload") / f"{module}.py"
    spec = importlib.util.spec_from_file_location(name, source)
    assert spec
    assert spec.loader
    loaded = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded
