"""Files that appear whole or not at all."""

import contextlib
import fcntl
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from patcher.errors import Unavailable

DRAFT = ".draft"  # The suffix of a file that is not whole yet.


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """An empty file, which takes that place if the body ends well.

    Its name is fixed and it is locked, so what a killed run left is reused and never piles up.
    """
    draft = path.with_name(f".{path.name}{DRAFT}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _locked(draft) as descriptor:
            try:
                os.ftruncate(descriptor, 0)
                yield draft
                os.fsync(descriptor)
                draft.replace(path)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
    except OSError as error:
        raise Unavailable(
            f"Can't write {path}: {error.strerror or error}",
            "Free some space, or choose a place that this user may write.",
        ) from None


def write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    with draft_of(path) as draft, draft.open("wb") as stream:
        stream.writelines(chunks)


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[int]:
    while True:
        with path.open("ab") as stream:
            fcntl.flock(stream, fcntl.LOCK_EX)
            # The run that we waited for may have renamed or removed the file.
            if path.exists() and os.path.samestat(path.stat(), os.fstat(stream.fileno())):
                yield stream.fileno()
                return
