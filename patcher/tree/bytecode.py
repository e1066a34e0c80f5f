"""The cached bytecode that belongs to a source file."""

import importlib.util
import posixpath

from patcher.tree.filesystem import Filesystem

_UNCHECKED = b"\x01\x00\x00\x00"  # PEP 552: based on a hash, and never compared with the source.


def caches_of(files: Filesystem, source: str) -> list[str]:
    """Real paths of the source's `.pyc` files, for any Python and optimisation level."""
    folder, name = posixpath.split(source)
    if not name.endswith(".py"):
        return []
    found = files.children(f"{folder}/__pycache__", f"{name.removesuffix('.py')}.*.pyc")
    return [files.resolve_parent(path) for path in found if files.find(path)]


def may_override(cache: bytes, source: bytes) -> bool:
    """Whether Python would run this bytecode although it isn't known to come from this source."""
    if cache[4:8] != _UNCHECKED:
        return False
    same_python = cache[:4] == importlib.util.MAGIC_NUMBER  # Each version hashes in its own way.
    return not (same_python and cache[8:16] == importlib.util.source_hash(source))
