"""Copy out of an image the little that a rehearsal needs."""

import contextlib
import os
import posixpath
import tempfile
from collections.abc import Iterator
from pathlib import Path

from patcher.patching.detect import detect
from patcher.patching.receipt import STATE, parents
from patcher.tree.filesystem import Filesystem, Kind


@contextlib.contextmanager
def rehearsable(files: Filesystem) -> Iterator[Path]:
    """A root with the image's vLLM, transformers and receipt, at their own paths."""
    with tempfile.TemporaryDirectory(prefix="patcher-root-") as folder:
        copy, image = _Copy(files, Path(folder)), detect(files)
        for found in image.installations:
            versions = files.children(found.home, "*.dist-info")
            for path in (*found.reached_as, *versions):
                copy.lead_to(path)
            copy.all_under(found.path)
            for kernel in image.kernels:  # A tree may check its kernels' hashes as it starts.
                if kernel.startswith(f"{posixpath.dirname(found.path)}/"):
                    copy.lead_to(kernel)
            if found.editable_by:
                copy.lead_to(found.editable_by)
                copy.all_under(found.editable_by)
        copy.all_under(STATE)
        yield Path(folder)


class _Copy:
    """Writes only at real paths, so no link of the image can lead a write out of the folder."""

    def __init__(self, files: Filesystem, root: Path) -> None:
        self._files, self._root = files, root
        self._reached: set[str] = set()

    def all_under(self, folder: str) -> None:
        for path in self._files.walk(folder):
            if not path.endswith(".so"):  # Compiled libraries need the card.
                self.lead_to(path)

    def lead_to(self, path: str) -> None:
        """Make each folder and link on the way, and the file at its end."""
        for step in (*parents(path), path):
            if step not in self._reached:
                self._reached.add(step)
                self._make(self._files.resolve_parent(step))

    def _make(self, real: str) -> None:
        entry, place = self._files.entry(real), self._root / real.lstrip("/")
        if entry is None or os.path.lexists(place):
            return
        place.parent.mkdir(parents=True, exist_ok=True)
        if entry.kind is Kind.LINK:
            target = self._files.resolve(real)
            place.symlink_to(posixpath.relpath(target, posixpath.dirname(real)))
            self._make(target)
        elif entry.kind is Kind.FOLDER:
            place.mkdir()
        elif file := self._files.load(real):
            place.write_bytes(file.data)
            if file.mtime_ns is not None:  # Keep bytecode as fresh or as stale as it was.
                os.utime(place, ns=(file.mtime_ns, file.mtime_ns))
