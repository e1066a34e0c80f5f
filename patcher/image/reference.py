"""The four ways to name an image, spelt as skopeo spells them."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from patcher.errors import BadInput

HUB = "docker.io"
_FORMS = "docker://HOST/NAME:TAG, docker-daemon:NAME:TAG, docker-archive:FILE or oci:DIR:TAG"
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_NAME = re.compile(
    r"(?:(?P<host>(?:localhost|[\w-]+(?:\.[\w-]+)+|\[[\da-fA-F:]+\]|[\w-]+(?=:\d+/))(?::\d+)?)/)?"
    rf"(?P<repository>{_COMPONENT}(?:/{_COMPONENT})*)"
    r"(?::(?P<tag>\w[\w.-]{0,127}))?"
    r"(?:@(?P<digest>sha256:[\da-f]{64}))?",
    re.ASCII,
)
_LONGEST_NAME = 512


@dataclass(frozen=True)
class RegistryImage:
    host: str
    repository: str
    tag: str = ""
    digest: str = ""
    # Written without docker://, so a daemon that has the image already needn't pull it.
    is_bare: bool = field(default=False, compare=False)

    @property
    def name(self) -> str:
        tag, digest = self.tag and f":{self.tag}", self.digest and f"@{self.digest}"
        return f"{self.host}/{self.repository}{tag}{digest}"

    def __str__(self) -> str:
        return f"docker://{self.name}"


@dataclass(frozen=True)
class DaemonImage:
    name: str  # NAME:TAG, or an image's id.

    def __str__(self) -> str:
        return f"docker-daemon:{self.name}"


@dataclass(frozen=True)
class ArchiveImage:
    path: Path
    name: str = ""

    def __str__(self) -> str:
        return f"docker-archive:{self.path}{self.name and ':'}{self.name}"


@dataclass(frozen=True)
class LayoutImage:
    path: Path
    tag: str = ""

    def __str__(self) -> str:
        return f"oci:{self.path}{self.tag and ':'}{self.tag}"


Reference = RegistryImage | DaemonImage | ArchiveImage | LayoutImage


def parse_reference(text: str, folder: Path = Path()) -> Reference:
    """A relative path is taken from `folder`."""
    text = text.strip()
    transport, _, rest = text.partition(":")
    path, _, name = rest.partition(":")
    match transport.lower():
        case "docker" if rest.startswith("//"):
            return parse_name(rest.removeprefix("//"))
        case "docker-daemon":
            is_id = re.fullmatch(r"sha256:[\da-f]{64}", rest)
            return DaemonImage(rest if is_id else _tagged(rest))
        case "docker-archive" if path:
            return ArchiveImage(folder / os.path.expanduser(path), name and _tagged(name))
        case "oci" if path and re.fullmatch(r"[\w./:@+-]*", name, re.ASCII):
            return LayoutImage(folder / os.path.expanduser(path), name)
        case "docker-archive" | "oci" | "oci-archive" | "dir" | "containers-storage":
            raise _malformed(text)
    return parse_name(text, is_bare=True)


def parse_name(text: str, *, is_bare: bool = False) -> RegistryImage:
    found = _NAME.fullmatch(text) if len(text) <= _LONGEST_NAME else None
    if found is None or not _is_address(found["host"] or HUB):
        raise _malformed(text)
    host, repository = (found["host"] or HUB).lower(), found["repository"]
    if host in (HUB, "index.docker.io"):
        host, repository = HUB, repository if "/" in repository else f"library/{repository}"
    tag = found["tag"] or ("" if found["digest"] else "latest")
    return RegistryImage(host, repository, tag, found["digest"] or "", is_bare)


def _is_address(host: str) -> bool:
    try:
        return urlsplit(f"//{host}").port != 0 and max(map(len, host.split("."))) <= 63
    except ValueError:
        return False


def _tagged(name: str) -> str:
    parsed = parse_name(name)
    return name if parsed.digest or name.endswith(f":{parsed.tag}") else f"{name}:{parsed.tag}"


def _malformed(text: str) -> BadInput:
    if re.search(r"@(?!sha256:)", text):  # The text before the @ may be a password.
        return BadInput(
            "An image's name can't hold a login, and its digest must start with sha256:",
            "Store the login with `docker login HOST`.",
        )
    return BadInput(
        f"{text[:200]!r} doesn't name an image", f"Write {_FORMS}. NAME is in lower case."
    )
