"""What Docker's daemon.json says of registries."""

import contextlib
import ipaddress
import os
import re
from urllib.parse import urlsplit

import msgspec

from patcher.errors import BadInput
from patcher.image.registry.trust import docker_homes
from patcher.progress import Progress
from patcher.textfiles import read_text

_MIRROR = re.compile(r"https?://(?:[\w.-]+|\[[\da-f:]+\])(?::\d{1,5})?(?:/[\w./~-]*)?", re.A | re.I)


class _File(msgspec.Struct, rename="kebab"):
    registry_mirrors: list[str] | None = None
    insecure_registries: list[str] | None = None


class DaemonConfig:
    """Reads the user's daemon.json, then the system's. An invalid file is ignored."""

    def __init__(self, progress: Progress) -> None:
        self.mirrors: list[str] = []  # Docker mirrors only Docker Hub.
        self._insecure: list[str] = []
        for path in (home / "daemon.json" for home in docker_homes()):
            if not os.access(path, os.R_OK):
                continue
            try:
                file = msgspec.json.decode(read_text(path).strip() or "{}", type=_File)
            except (msgspec.DecodeError, RecursionError, BadInput) as error:
                progress(f"Ignoring {path}: {error}")
                continue
            self._insecure += file.insecure_registries or ()
            for number, mirror in enumerate(file.registry_mirrors or (), 1):
                if not _MIRROR.fullmatch(mirror):  # The URL isn't quoted: it may hold a password.
                    progress(f"Ignoring mirror {number} of {path}: expected https://HOST[/PATH]")
                elif mirror.rstrip("/") not in self.mirrors:
                    self.mirrors.append(mirror.rstrip("/"))

    def is_insecure(self, host: str) -> bool:
        """Whether `insecure-registries` has the host, by name or in a network like 10.0.0.0/8."""
        for entry in self._insecure:
            if re.sub(r"^https?://|/$", "", entry.lower()) == host:
                return True
            with contextlib.suppress(ValueError):
                address = ipaddress.ip_address(urlsplit(f"//{host}").hostname or "")
                if "/" in entry and address in ipaddress.ip_network(entry, strict=False):
                    return True
        return False
