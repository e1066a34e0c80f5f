"""The traps that patcher and its extensions declare, each loaded from its trap.py."""

from pathlib import Path

from patcher import extensions
from patcher.pyfiles import declared_in, running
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
        if not (self.concerns(vllm) and vllm.has(file)):
            return False
        with running(self.path, Unknowable):
            return bool(self.declared.detect(vllm, file))

    def cause_in(self, launch: Launch) -> str | None:
        with running(self.path, Unknowable):
            cause = self.declared.cause(launch)
            if cause and not isinstance(cause, str):
                raise TypeError(f"cause must return a flag's name or None, not {cause!r}")
        return cause


def known_traps() -> dict[str, KnownTrap]:
    return {name: KnownTrap(path) for name, path in extensions.paths(extensions.TRAPS).items()}
