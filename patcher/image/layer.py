"""Write the one layer that holds a patch. The same changes always give the same bytes."""

import io
import posixpath
import tarfile

from patcher.image.tar import WHITEOUT
from patcher.patching.history import Changes
from patcher.patching.receipt import parents
from patcher.tree.filesystem import Entry, Filesystem, Kind

_TIME_NS = 946_684_800 * 10**9  # 2000-01-01, for whatever has no time of its own.


def write_layer(base: Filesystem, changes: Changes) -> bytes:
    """The layer's tar. Paths must be resolved: a folder in a layer replaces a link of its name."""
    folders = {folder for path in changes for folder in parents(path)}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for path in sorted({*folders, *changes}, key=lambda path: path.split("/")):
            old = base.entry(path)
            if path in folders:
                assert old is None or old.kind is Kind.FOLDER, f"{path} would be replaced"
                archive.addfile(_header(path, old or Entry(Kind.FOLDER)))
            elif file := changes[path]:
                entry = Entry(
                    Kind.FILE, file.mode, file.mtime_ns, owner=old.owner if old else (0, 0)
                )
                archive.addfile(_header(path, entry, len(file.data)), io.BytesIO(file.data))
            else:
                folder, name = posixpath.split(path)
                whiteout = posixpath.join(folder, WHITEOUT + name)
                archive.addfile(_header(whiteout, Entry(Kind.FILE, 0o644)))
    return stream.getvalue()


def _header(path: str, entry: Entry, size: int = 0) -> tarfile.TarInfo:
    header = tarfile.TarInfo(path.lstrip("/"))
    header.type = tarfile.DIRTYPE if entry.kind is Kind.FOLDER else tarfile.REGTYPE
    header.mode, header.size = entry.mode, size
    header.uid, header.gid = entry.owner
    header.mtime = (_TIME_NS if entry.mtime_ns is None else entry.mtime_ns) // 10**9
    return header
