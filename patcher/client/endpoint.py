"""Where a server is, and the credentials that it takes."""

import base64
import ipaddress
import re
from dataclasses import dataclass, field

import httpx

from patcher.errors import BadInput

KEY_VARIABLE = "PATCHER_API_KEY"


@dataclass(frozen=True)
class Endpoint:
    url: str  # Without credentials, and without /v1.
    authorization: str = field(default="", repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    @property
    def is_local(self) -> bool:
        host = httpx.URL(self.url).host.removesuffix(".")
        try:
            address = ipaddress.ip_address(host.removeprefix("::ffff:"))
        except ValueError:
            return host.rpartition(".")[2] == "localhost"
        return address.is_loopback or address.is_unspecified

    @property
    def curl_options(self) -> list[str]:
        """Shell words that reach the server as we do, with variables in place of the secrets."""
        options = ["--noproxy '*'"] if self.is_local else []
        if self.authorization.startswith("Bearer"):
            options.append(f'-H "Authorization: Bearer ${KEY_VARIABLE}"')
        elif self.authorization:
            options.append('-u "$CREDENTIALS"')
        return options


def parse_endpoint(text: str, key: str | None, option: str = "--url") -> Endpoint:
    """Errors quote no part of the URL: in a broken one, any part may be the password."""
    key = (key or "").strip()
    if not re.fullmatch(r"[ -~]*", key):
        raise BadInput("The API key has a character that an HTTP header can't hold")
    url = _parse_url(text.strip(), option)
    secrets, authorization = [key], f"Bearer {key}" if key else ""
    if url.userinfo:
        login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
        secrets += [url.username, url.password, *url.userinfo.decode().split(":"), login]
        authorization = authorization or f"Basic {login}"
    path = re.sub(r"(/v1(/chat/completions|/completions|/models)?)?/*$", "", url.raw_path.decode())
    return Endpoint(f"{url.scheme}://{url.netloc.decode()}{path}", authorization, tuple(secrets))


def _parse_url(text: str, option: str) -> httpx.URL:
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        is_valid = (
            url.scheme in ("http", "https")
            and re.fullmatch(r"[\w:-]{1,63}(\.[\w-]{1,63})*\.?", url.raw_host.decode())
            and 0 < (80 if url.port is None else url.port) < 65536
            and not (url.query or url.fragment or "@" in url.path)
        )
    except (httpx.InvalidURL, ValueError):
        is_valid = False
    if not is_valid:
        raise BadInput(
            f"{option} is not like http://HOST:PORT or https://HOST/v1",
            "It takes no query. In a password, write / ? # and @ as %2F %3F %23 and %40.",
        )
    return url
