"""Run an overlay.py or a trap.py, and report a fault in it by file and line."""

import contextlib
import sys
import traceback
from collections.abc import Iterator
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
    with running(path):
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    value = getattr(module, kind.__name__.upper(), None)
    if not isinstance(value, kind):
        raise BadInput(f"{path}: expected `{kind.__name__.upper()} = {kind.__name__}(...)`")
    return value


@contextlib.contextmanager
def running(path: Path, *passed_on: type[Exception]) -> Iterator[None]:
    """Around any call of the file's code. Its errors become BadInput, except `passed_on`."""
    # Even a dry run would otherwise leave bytecode in the user's folder.
    earlier, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Stdout may be for JSON, or for a diff.
            yield
    except (Exception, SystemExit) as error:
        if isinstance(error, (PatcherError, *passed_on)):
            raise
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            f"{it.filename}:{it.lineno}"
            for it in frames
            if path.parent in Path(it.filename).parents
        ]
        raise BadInput(f"{own[-1] if own else path}: {type(error).__name__}: {error}") from None
    finally:
        sys.dont_write_bytecode = earlier
