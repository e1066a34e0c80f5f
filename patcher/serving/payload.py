"""Load an overlay's payload on the host, for those that need only the standard library."""

import functools
import importlib.util
import sys
from types import ModuleType

from patcher.resources import data_folder


@functools.cache
def load_payload(folder: str) -> ModuleType:
    name = f"_patcher_payload_{folder}"
    source = data_folder("overlays") / folder / "payload" / "__init__.py"
    spec = importlib.util.spec_from_file_location(name, source)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
