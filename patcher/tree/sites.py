"""The folders from which a root's Pythons import. Nothing that is found is run."""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, urlsplit

import msgspec

from patcher.errors import DoesNotFit
from patcher.syntax.names import strings, table
from patcher.syntax.source import parse
from patcher.tree.filesystem import Filesystem, Kind

_HOMES = ("/root", "/home/*")
_PROJECTS = ("/opt/*", "/app", "/srv", "/*workspace", "/*workspace/*", "/root/*", "/home/*/*")
# Walking a whole image would take minutes, so look where Pythons are kept.
_PREFIXES = (
    *("/usr/local/*", "/usr/local", "/usr"),
    *("/opt/*", "/opt/*/envs/*", "/root/*", "/root/*/envs/*", "/home/*/*", "/*venv*", ""),
    *("/usr/local/*/envs/*", "/home/*/*/envs/*"),
    *(f"/*{kind}*{below}" for kind in ("conda", "mamba", "forge") for below in ("", "/envs/*")),
    *(f"{folder}/*pyenv/versions/*" for folder in (*_HOMES, "/opt", "/usr/local")),
    *(f"{folder}/uv/*/*" for folder in ("/opt", *(f"{home}/.local/share" for home in _HOMES))),
    *(f"{project}/*venv*" for project in _PROJECTS),
    *("/torch/venv*/*", "/opt/*venvs/*", "/root/*envs/*"),
)
# The root itself counts, for a source checkout or a folder of packages.
_SITES = [f"{prefix}/lib*/python3*/*-packages" for prefix in _PREFIXES] + ["/"]


class _DirectUrl(msgspec.Struct):
    url: str
    dir_info: dict[str, object] = {}


def find_sites(files: Filesystem, first: Iterable[str] = ()) -> list[str]:
    """Each folder of packages, under every name that reaches it. Editable sources come last."""
    globbed = dict.fromkeys(path for pattern in (*first, *_SITES) for path in files.glob(pattern))
    sites = [path for path in globbed if is_folder(files, path)]
    sources = (folder for folder in editable_sources(files, sites) if is_folder(files, folder))
    return list(dict.fromkeys((*sites, *sources)))


def editable_sources(files: Filesystem, sites: Iterable[str]) -> dict[str, str]:
    """Each folder that a file in one of the sites adds to Python's path, with that file."""
    found: dict[str, str] = {}
    for site in dict.fromkeys(map(files.resolve, sites)):
        # A file that Python couldn't use either adds nothing.
        with contextlib.suppress(PermissionError):
            for pointer in files.children(site):
                with contextlib.suppress(DoesNotFit, OSError, ValueError, RecursionError):
                    for folder in _named_by(files, pointer):
                        found.setdefault(posixpath.normpath(posixpath.join(site, folder)), pointer)
    return found


def is_folder(files: Filesystem, path: str) -> bool:
    """The path may be any line of a file."""
    try:
        return files.find(path, Kind.FOLDER) is not None
    except (OSError, ValueError):
        return False


def _named_by(files: Filesystem, path: str) -> Iterator[str]:
    name = posixpath.basename(path)
    is_checkpoint = path == f"/{name}" and not name.startswith("__editable__")  # A torch .pth.
    if name.endswith(".pth") and not is_checkpoint:
        lines = map(str.rstrip, files.text(path).splitlines())
        yield from (line for line in lines if line and not line.startswith(("#", "import ")))
    elif name.endswith(".egg-link"):
        yield from map(str.strip, files.text(path).splitlines()[:1])
    elif name.startswith("__editable__") and name.endswith("_finder.py"):
        mapping = table(parse(files.text(path).encode(), path), "MAPPING")
        yield from (posixpath.dirname(text) for node in mapping.values() for text in strings(node))
    elif name.endswith(".dist-info") and (text := files.text(f"{path}/direct_url.json")):
        with contextlib.suppress(msgspec.DecodeError):
            origin = msgspec.json.decode(text, type=_DirectUrl)
            if origin.dir_info.get("editable"):
                yield unquote(urlsplit(origin.url).path)
