"""The kernel guard. Every file that a plan would write passes here, under its real name too."""

import posixpath
from collections.abc import Sequence

from patcher.errors import DoesNotFit
from patcher.patching.detect import System, any_part_matches
from patcher.patching.receipt import STATE, ProtectedRecord
from patcher.tree.filesystem import Filesystem
from patcher.tree.installation import Installation

_NOT_IN_IMAGES = ("/proc", "/sys", "/dev")


class Refused(DoesNotFit):
    """An overlay reaches for a file that it may not write."""


class Guard:
    def __init__(self, system: System) -> None:
        self._system = system
        self._protect = system.protect
        self._sealed = {system.files.resolve(path) for path in system.sealed}
        self._guarded = {system.files.resolve(path) for path in system.guarded}

    def admit(
        self, overlay: str, installation: Installation, name: str, declared: Sequence[str] = ()
    ) -> str:
        """The real path of a package's file, if the overlay may write it."""
        path = posixpath.normpath(posixpath.join(installation.path, name))
        real = self._system.files.resolve(path)
        shown = path if real == path else f"{path}, which leads to {real}"
        if self._is_sealed(path, real):
            raise Refused(
                f"Overlay {overlay} reaches for a sealed file: {shown}",
                "The vendor's kernels and libraries are never written. Hook their caller instead.",
            )
        if not path.startswith(installation.path + "/"):
            raise Refused(f"Overlay {overlay} reaches outside {installation.path}: {shown}")
        if hidden := self._hidden_by(real):
            raise Refused(
                f"Overlay {overlay} adds {shown}, which would hide the protected {hidden}",
                "Python imports a package before a module of its name. Choose another name.",
            )
        if self.is_guarded(real) and name not in declared:
            raise Refused(
                f"Overlay {overlay} edits a guarded file without declaring it: {shown}",
                f"If it must, give the overlay guarded=[{name!r}].",
            )
        return real

    def admit_extra(self, path: str) -> str:
        """The real path of a file that a recipe adds, if it may."""
        real = self._system.files.resolve(path)
        shown = path if real == path else f"{path}, which leads to {real}"
        if self._is_sealed(path, real):
            raise DoesNotFit(
                f"The recipe's files reach for a sealed name: {shown}",
                f"These are kept for the vendor: {', '.join(self._protect.sealed)}.",
            )
        for folder in (*_NOT_IN_IMAGES, *(found.path for found in self._system.installations)):
            if f"{real}/".startswith(f"{folder}/") or real.startswith(STATE):
                raise DoesNotFit(
                    f"The recipe's files reach into a folder that is not theirs: {shown}",
                    "Choose a place such as /opt/NAME. Only an overlay may add to a package.",
                )
        return real

    def is_guarded(self, real: str) -> bool:
        return real in self._guarded

    def hashes(self, patched: Filesystem) -> tuple[ProtectedRecord, ...]:
        """A diff may have added a file of a guarded name, which `verify` then expects here."""
        guarded = [
            patched.resolve_parent(f"{vllm.path}/{name}")
            for vllm in self._system.installed("vllm")
            for name in self._protect.guarded
            if patched.find(f"{vllm.path}/{name}")
        ]
        return (
            *(
                ProtectedRecord(path, "sealed", patched.digest(path))
                for path in self._system.sealed
            ),
            *(ProtectedRecord(path, "guarded", patched.digest(path)) for path in guarded),
        )

    def _hidden_by(self, real: str) -> str | None:
        folder, name = posixpath.split(real)
        if name != "__init__.py" or self._system.files.entry(real):
            return None
        namesakes = (p for p in self._sealed | self._guarded if p.startswith(f"{folder}."))
        return min((p for p in namesakes if p.endswith((".py", ".so"))), default=None)

    def _is_sealed(self, path: str, real: str) -> bool:
        names = map(self._system.below_site, (path, real))
        return real in self._sealed or any(any_part_matches(n, self._protect.sealed) for n in names)
