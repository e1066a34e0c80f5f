"""Run an overlay.py or a trap.py, and report a fault in it by file and line."""

import contextlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from patcher.errors import BadInput, PatcherError

_T = TypeVar("_T")


def declared_in(path: Path, kind: type[_T]) -> _T:
    """The file's `OVERLAY = Overlay(...)`, or its like. It may import its neighbours relatively."""
    module = ModuleType(f"patcher_{path.stem}_{path.parent.name}")
    module.__file__, module.__path__ = str(path), [str(path.parent)]
    module.__package__ = module.__name__
    for stale in [name for name in sys.modules if name.startswith(f"{module.__name__}.")]:
        del sys.modules[stale]  # From another folder of the same name.
    sys.modules[module.__name__] = module
    # Even a dry run would otherwise leave bytecode in the user's folder.
    earlier, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Stdout may be for JSON, or for a diff.
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except PatcherError:
        raise
    except (Exception, SystemExit) as error:
        raise fault_in(path, error) from None
    finally:
        sys.dont_write_bytecode = earlier
    value = getattr(module, kind.__name__.upper(), None)
    if not isinstance(value, kind):
        raise BadInput(f"{path}: expected `{kind.__name__.upper()} = {kind.__name__}(...)`")
    return value


def fault_in(path: Path, error: BaseException) -> BadInput:
    frames = traceback.extract_tb(error.__traceback__)
    line = "".join([f":{frame.lineno}" for frame in frames if frame.filename == str(path)][-1:])
    return BadInput(f"{path}{line}: {type(error).__name__}: {error}")
