"""What installers have noted beside the packages: versions, plugins and the hashes of files."""

import base64
import csv
import posixpath
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from patcher.tree.filesystem import Filesystem

_FOLDER = re.compile(r"(.+?)(?:-(\d.*?))?(?:-py\d.*)?\.(?:dist|egg)-info")
_PLATFORM_PLUGINS = "[vllm.platform_plugins]"


@dataclass(frozen=True)
class Distribution:
    files: Filesystem
    path: str  # Its .dist-info or .egg-info folder.
    name: str  # In lower case, with underscores.
    version: str | None

    def read(self, name: str) -> str:
        return self.files.text(f"{self.path}/{name}")

    def recorded(self, package: str) -> dict[str, str]:
        """The SHA-256 that each source file of a package had when it was installed."""
        rows = (line for line in self.read("RECORD").splitlines() if f"{package}/" in line)
        hashes = {}
        for row in rows:
            name, digest, *_ = *next(csv.reader([row[:4096].replace("\0", "")])), ""
            is_source = name.startswith(f"{package}/") and name.endswith(".py")
            if is_source and re.fullmatch(r"sha256=[A-Za-z0-9_-]{43}=?", digest):
                raw = base64.urlsafe_b64decode(digest.removeprefix("sha256=") + "=")
                hashes[name.removeprefix(f"{package}/")] = raw.hex()
        return hashes


class Plugin(NamedTuple):
    """A platform plugin: what makes a stock vLLM run on a vendor's card."""

    name: str
    package: str
    version: str | None
    site: str


def distributions(files: Filesystem, site: str) -> Iterator[Distribution]:
    for path in files.children(site, "*-info"):
        if named := _FOLDER.fullmatch(posixpath.basename(path)):
            yield Distribution(files, path, normal(named[1]), named[2])


def versions_in(files: Filesystem, sites: Iterable[str]) -> dict[str, str]:
    """By normal name. The first site that has a distribution tells its version."""
    found: dict[str, str] = {}
    for site in sites:
        for known in distributions(files, site):
            if known.version:
                found.setdefault(known.name, known.version)
    return found


def distribution_version(files: Filesystem, site: str, name: str) -> str | None:
    return versions_in(files, [site]).get(normal(name))


def platform_plugins(files: Filesystem, sites: Iterable[str]) -> list[Plugin]:
    found: dict[tuple[str, str], Plugin] = {}
    for site in dict.fromkeys(map(files.resolve, sites)):
        for known in distributions(files, site):
            section = known.read("entry_points.txt").partition(_PLATFORM_PLUGINS)[2]
            entries = re.split(r"(?m)^\s*\[", section)[0]
            for name, package in re.findall(r"(?m)^[ \t]*([\w.-]+)[ \t]*=[ \t]*(\w+)", entries):
                found.setdefault((name, package), Plugin(name, package, known.version, site))
    return list(found.values())


def normal(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()
