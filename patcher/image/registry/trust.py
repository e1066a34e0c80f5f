"""Docker's stored logins and certificates."""

import base64
import json
import os
import ssl
from dataclasses import dataclass, field
from pathlib import Path

from patcher.errors import BadInput, Unavailable
from patcher.textfiles import read_text

SYSTEM_HOME = Path("/etc/docker")


@dataclass(frozen=True)
class Login:
    user: str = ""
    password: str = field(default="", repr=False)
    identity_token: str = field(default="", repr=False)

    @property
    def basic(self) -> str:
        return base64.b64encode(f"{self.user}:{self.password}".encode()).decode()

    @property
    def secrets(self) -> list[str]:
        return list(filter(None, (self.basic, self.password, self.identity_token)))


def docker_home() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def docker_homes() -> list[Path]:
    """Docker's config folders: Docker Desktop's, a rootless daemon's, and the system's."""
    rootless = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "docker")
    return [docker_home(), rootless, SYSTEM_HOME]


def stored_login(host: str) -> Login | None:
    """The host's login from config.json, or from the credential helper named there."""
    from docker import auth, credentials, errors

    path = docker_home() / "config.json"
    if not path.is_file():
        return None
    # No error is quoted: the file's text, or a helper's, may hold the password.
    try:
        settings = json.loads(read_text(path).strip() or "{}")
        found = auth.load_config(config_dict={"auths": {}, **settings}).resolve_authconfig(host)
    except (errors.InvalidConfigFile, ValueError, TypeError, AttributeError, RecursionError):
        raise BadInput(
            f"{path}: expected JSON as `docker login` writes it", f"Run `docker login {host}`."
        ) from None
    except (errors.DockerException, credentials.StoreError, KeyError):
        raise Unavailable(
            f"The credential helper that {path} names gave no login for {host}",
            "Check that its docker-credential-NAME program is on PATH, and unlocked.",
        ) from None
    fields = {key.lower(): value or "" for key, value in (found or {}).items()}
    login = Login(*(fields.get(key, "") for key in ("username", "password", "identitytoken")))
    return login if login.password or login.identity_token else None


def tls_context(host: str) -> ssl.SSLContext:
    """Trusts the system's CAs and those in each certs.d/HOST, with its client certificates."""
    context = ssl.create_default_context()
    for folder in (home / "certs.d" / host for home in reversed(docker_homes())):
        for path in sorted(folder.glob("*")) if os.access(folder, os.R_OK) else ():
            try:
                if path.suffix == ".crt":
                    context.load_verify_locations(path)
                elif path.suffix == ".cert":
                    context.load_cert_chain(path, path.with_suffix(".key"))
            except OSError as error:
                raise BadInput(f"{path}: not a usable PEM certificate: {error.strerror}") from None
    return context
