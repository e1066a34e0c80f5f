"""Change many files in a directory, all or nothing.

A journal lists the work before any is done, and its name says how far the run has come:

    staging   each new file, and a hard link to each old one, is put beside its place
    swapping  the new files are renamed into place
    done      the links to the old files are removed

Everything that needs disk space happens while staging. Going back from there takes only renames
and removals, so it works on a full disk, and it can itself be interrupted and repeated.
"""

import contextlib
import errno
import os
import posixpath
import shutil
from collections.abc import Iterable, Mapping
from typing import Literal

import msgspec

from patcher.errors import DoesNotFit, Unavailable
from patcher.patching.receipt import STATE, RootPath, parents
from patcher.tree.filesystem import Directory, File, Filesystem

_STEPS = ("staging", "swapping", "done")
_DRAFT = f"{STATE}/journal.draft"


class _Journal(msgspec.Struct, frozen=True):
    format: Literal[1]
    files: dict[RootPath, bool]  # Whether each existed before.
    new_folders: list[RootPath]
    spent_folders: list[RootPath]


def refuse_if_interrupted(root: Filesystem) -> None:
    """For runs that only read, and so can't settle another."""
    if _current_step(root):
        raise DoesNotFit(
            "An earlier run was interrupted, and the tree may be half patched",
            "`patcher apply` or `patcher revert` settles it.",
        )


def commit(root: Directory, files: Mapping[str, File | None], spent_folders: Iterable[str]) -> None:
    """Write the files, remove those given as None, then remove the spent folders if empty."""
    needed = {folder for path, file in files.items() if file for folder in parents(path)}
    journal = _Journal(
        format=1,
        files={path: root.entry(path) is not None for path in files},
        new_folders=sorted(folder for folder in needed - {STATE} if not root.entry(folder)),
        spent_folders=sorted(spent_folders),
    )
    path = STATE
    try:
        _begin(root, journal)
        for path in journal.new_folders:
            _make_folder(root.host_path(path))
        for path, file in files.items():
            _stage(root.host_path(path), file)
        _advance(root, journal, "staging", "swapping")
        for path, file in files.items():
            place = root.host_path(path)
            if file:
                os.replace(_beside(place, "new"), place)
            else:
                os.unlink(place)
        _advance(root, journal, "swapping", "done")
    except OSError as error:
        if _current_step(root) != "done":
            raise Unavailable(
                f"Can't write {path}: {error.strerror or error}. Nothing was changed",
                "Free some space, or make the root writable by this user, and run again.",
            ) from None
    finally:
        recover(root)


def recover(root: Directory) -> str | None:
    """Finish or undo whatever the journal shows, and say which: "finished", "undone" or None."""
    step = _current_step(root)
    try:
        if step:
            _settle(root, _read_journal(root, step), step)
        _remove(root.host_path(_DRAFT))
        _remove_if_empty(root.host_path(STATE))
    except OSError as error:
        raise Unavailable(
            f"Can't settle an unfinished run at {error.filename}: {error.strerror}",
            "Nothing is lost. Mend the cause and run the command again.",
        ) from None
    return step and ("finished" if step == "done" else "undone")


def _begin(root: Directory, journal: _Journal) -> None:
    if not root.entry(STATE):
        _make_folder(root.host_path(STATE))
    _write(root.host_path(_DRAFT), File(msgspec.json.encode(journal)))
    os.replace(root.host_path(_DRAFT), root.host_path(_journal_path("staging")))
    _sync(root, ["/", STATE])


def _stage(place: str, file: File | None) -> None:
    owner = None
    if os.path.lexists(place):
        owner = os.lstat(place)
        try:
            os.link(place, _beside(place, "old"), follow_symlinks=False)
        except OSError:  # Not every filesystem has hard links.
            shutil.copy2(place, _beside(place, "old"), follow_symlinks=False)
    if file:
        _write(_beside(place, "new"), file, owner)


def _advance(root: Directory, journal: _Journal, step: str, next_step: str) -> None:
    # The work of a step must be on the disk before the journal says so.
    _sync(root, {posixpath.dirname(path) for path in (*journal.files, *journal.new_folders)})
    os.replace(root.host_path(_journal_path(step)), root.host_path(_journal_path(next_step)))
    _sync(root, [STATE])


def _settle(root: Directory, journal: _Journal, step: str) -> None:
    def locate(path: str) -> str:
        return root.host_path(root.resolve_parent(path))

    if step == "swapping":
        for path, existed in journal.files.items():
            place = locate(path)
            old = _beside(place, "old")
            if not existed:
                _remove(place)
            elif os.path.lexists(old) and not os.path.lexists(_beside(place, "new")):
                _restore(old, place)
        _advance(root, journal, "swapping", "staging")
        step = "staging"
    for path in journal.files:
        _remove(_beside(locate(path), "new"))
        _remove(_beside(locate(path), "old"))
    for folder in reversed(journal.spent_folders if step == "done" else journal.new_folders):
        _remove_if_empty(locate(folder))
    os.unlink(root.host_path(_journal_path(step)))


def _restore(old: str, place: str) -> None:
    # If a removal was refused, the file is still there, and replacing it would be refused too.
    if not (os.path.lexists(place) and os.path.samestat(os.lstat(old), os.lstat(place))):
        os.replace(old, place)


def _read_journal(root: Directory, step: str) -> _Journal:
    file = root.load(_journal_path(step))
    try:
        return msgspec.json.decode(file.data if file else b"", type=_Journal)
    except ValueError as error:
        raise DoesNotFit(
            f"{_journal_path(step)}, the journal of an interrupted run, is damaged: {error}",
            "Start again from the vendor's image, or rename each `.NAME.patcher-old` to NAME.",
        ) from None


def _current_step(root: Filesystem) -> str | None:
    return next((step for step in _STEPS if root.entry(_journal_path(step))), None)


def _journal_path(step: str) -> str:
    return f"{STATE}/journal.{step}"


def _beside(place: str, age: str) -> str:
    folder, name = posixpath.split(place)
    return f"{folder}/.{name}.patcher-{age}"


def _write(place: str, file: File, owner: os.stat_result | None = None) -> None:
    with open(place, "xb") as stream:
        stream.write(file.data)
        stream.flush()
        if owner:
            with contextlib.suppress(PermissionError):  # Only root may give a file away.
                os.chown(stream.fileno(), owner.st_uid, owner.st_gid)
        os.chmod(stream.fileno(), file.mode)
        if file.mtime_ns is not None:
            os.utime(stream.fileno(), ns=(file.mtime_ns, file.mtime_ns))
        os.fsync(stream.fileno())


def _make_folder(place: str) -> None:
    umask = os.umask(0o022)  # The server may run as another user than the patch did.
    try:
        os.mkdir(place, 0o755)
    finally:
        os.umask(umask)


def _sync(root: Directory, folders: Iterable[str]) -> None:
    for folder in folders:
        with contextlib.suppress(FileNotFoundError):
            descriptor = os.open(root.host_path(folder), os.O_RDONLY)
            try:
                os.fsync(descriptor)
            except OSError as error:
                if error.errno != errno.EINVAL:  # Some filesystems can't sync a folder.
                    raise
            finally:
                os.close(descriptor)


def _remove(place: str) -> None:
    if os.path.lexists(place):
        os.unlink(place)


def _remove_if_empty(place: str) -> None:
    if os.path.isdir(place) and not os.path.islink(place) and not os.listdir(place):
        os.rmdir(place)
