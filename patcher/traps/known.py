"""The traps that patcher and its extensions declare, each loaded from its trap.py."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

from patcher import extensions
from patcher.errors import PatcherError
from patcher.pyfiles import declared_in, fault_in
from patcher.traps.causes import Launch
from patcher.traps.trap import Trap
from patcher.tree import layout
from patcher.tree.installation import Installation
from patcher.tree.modules import Unknowable


class KnownTrap:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = extensions.overlay_name(path.parent.name)
        self.has_mend = path.with_name(extensions.DECLARATION).is_file()
        self.declared = declared_in(path, Trap)

    def file_in(self, vllm: Installation) -> str:
        return layout.renamed(vllm, self.declared.file)

    def concerns(self, vllm: Installation) -> bool:
        return self.declared.in_any_release or layout.has_v063_engine(vllm)

    def is_present(self, vllm: Installation) -> bool:
        file = self.file_in(vllm)
        with self._running():
            return self.concerns(vllm) and vllm.has(file) and bool(self.declared.detect(vllm, file))

    def cause_in(self, launch: Launch) -> str | None:
        with self._running():
            return self.declared.cause(launch)

    @contextlib.contextmanager
    def _running(self) -> Iterator[None]:
        try:
            with contextlib.redirect_stdout(sys.stderr):  # Stdout may be for JSON.
                yield
        except (PatcherError, Unknowable, OSError, UnicodeError):
            raise
        except (Exception, SystemExit) as error:
            raise fault_in(self.path, error) from None


def known_traps() -> dict[str, KnownTrap]:
    return {name: KnownTrap(path) for name, path in extensions.paths(extensions.TRAPS).items()}
