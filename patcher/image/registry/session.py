"""Requests to one registry: its scheme, and logging in."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import httpx

from patcher import __version__
from patcher.errors import Unavailable
from patcher.image.reference import HUB
from patcher.image.registry.retrying import Backoff, Transient, unless_transient
from patcher.image.registry.routes import ProxyTransport, is_loopback
from patcher.image.registry.trust import Login, stored_login
from patcher.progress import Progress

_TIMEOUT = httpx.Timeout(300, connect=15)  # A registry may hash a large upload before it answers.


@dataclass(frozen=True)
class Endpoint:
    host: str
    # "first" tries plain HTTP before TLS, and "last" only if the host has no TLS.
    plain_http: Literal["never", "first", "last"] = "never"
    mirror: str | None = None  # The mirror's whole URL, if this host is one.


class Session:
    def __init__(self, endpoint: Endpoint, progress: Progress) -> None:
        self.host, self.progress, self._endpoint = endpoint.host, progress, endpoint
        self._http = httpx.Client(
            transport=ProxyTransport(self.host),
            timeout=_TIMEOUT,
            trust_env=False,
            headers={"User-Agent": f"vllm-patcher/{__version__}", "Accept-Encoding": "identity"},
        )
        self._authorization = ""
        self._secrets: list[str] = []
        self._scopes: list[str] = []  # For the token. Some registries read only the first.

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._http.close()
        if isinstance(error, httpx.InvalidURL):
            raise Unavailable(f"{self.host} has sent us on to something that is no URL") from None

    @cached_property
    def url(self) -> httpx.URL:
        if self._endpoint.mirror:
            return httpx.URL(self._endpoint.mirror)
        address = "registry-1.docker.io" if self.host == HUB else self.host
        plain, tls = httpx.URL(f"http://{address}"), httpx.URL(f"https://{address}")
        # Neither probe carries a login.
        if self._endpoint.plain_http == "first" or is_loopback(plain.host):
            # A TLS server answers plain HTTP with an error, a redirect or a hang-up.
            with contextlib.suppress(httpx.ReadError, httpx.RemoteProtocolError):
                if self._http.get(plain.join("/v2/")).status_code not in (301, 308, 400):
                    return plain
        elif self._endpoint.plain_http == "last":
            try:
                self._http.get(tls.join("/v2/"))
            except (httpx.ConnectError, httpx.ProxyError) as error:
                return tls if "CERTIFICATE_VERIFY_FAILED" in str(error) else plain
        return tls

    def backoff(self) -> Backoff:
        """The retries of one request. A mirror gets only one, since another source is waiting."""
        return Backoff(self.host, 1 if self._endpoint.mirror else None, self.progress, self.redact)

    def allow(self, scope: str) -> None:
        """Add a scope, and drop the token: a registry may just decline without a challenge."""
        if scope not in self._scopes:
            self._scopes.append(scope)
            self._authorization = ""

    @contextlib.contextmanager
    def trying(self, scope: str) -> Iterator[None]:
        """Add a scope for the block. If that fails, later tokens do without the scope."""
        before = list(self._scopes), self._authorization
        self.allow(scope)
        try:
            yield
        except Unavailable:
            self._scopes, self._authorization = before
            raise

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request and read its response, retrying after transient failures."""
        backoff = self.backoff()
        while True:
            try:
                response = self.send(method, path, **options)
                response.read()
                return response
            except (Transient, httpx.HTTPError) as error:
                backoff.wait(error)

    def send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: Callable[[], bytes | Iterable[bytes]] | None = None,
    ) -> httpx.Response:
        """Send once, and leave the response unread. `body` is called again after a login."""
        is_location = "://" in path  # A mirror's own path goes before any other.
        url = httpx.URL(path) if is_location else self.url.join(self.url.path.rstrip("/") + path)
        for may_log_in in (True, False):
            request = self._http.build_request(
                method, url, headers=headers, content=body and body()
            )
            # Blob storage gets no login. httpx drops it likewise on a redirect.
            if self._authorization and self._is_ours(url):
                request.headers["Authorization"] = self._authorization
            response = self._http.send(request, stream=True, follow_redirects=body is None)
            if not (response.status_code == 401 and may_log_in and self._is_ours(response.url)):
                break
            response.close()
            self._log_in(response.headers.get("WWW-Authenticate", ""))
        return unless_transient(response)

    def refusal(self, response: httpx.Response, job: str) -> Unavailable:
        try:
            response.read()
            said = "; ".join(error["message"] for error in response.json()["errors"])
        except (ValueError, KeyError, TypeError, httpx.HTTPError):
            said = response.reason_phrase
        hint = {
            401: f"Run `docker login {self.host}`, and check the image's name.",
            403: f"Run `docker login {self.host}` as a user who may do that.",
            404: "Check the name. An image of the local engine is docker-daemon:NAME:TAG.",
        }.get(response.status_code, "")
        said = self.redact(said)[:300]
        return Unavailable(f"{self.host} refused to {job}: {response.status_code} {said}", hint)

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text

    def _is_ours(self, url: httpx.URL) -> bool:
        return (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc)

    @cached_property
    def _login(self) -> Login | None:
        login = stored_login(self.host)
        self._secrets += login.secrets if login else []
        return login

    def _log_in(self, challenge: str) -> None:
        scheme, _, rest = challenge.partition(" ")
        if scheme.lower() == "bearer":
            pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^\s,]*))', rest)
            token = self._token({key.lower(): quoted or bare for key, quoted, bare in pairs})
            self._secrets.append(token)
            self._authorization = f"Bearer {token}"
        elif self._login:
            self._authorization = f"Basic {self._login.basic}"

    def _token(self, challenge: dict[str, str]) -> str:
        realm, login = challenge.get("realm", ""), self._login
        if not re.match(r"https?://\w" if self.url.scheme == "http" else r"https://\w", realm):
            raise Unavailable(f"{self.host} asks for a login at an address that is not HTTPS")
        self._scopes = list(dict.fromkeys([*self._scopes, *challenge.get("scope", "").split()]))
        asked: dict[str, Any] = {"service": challenge.get("service", ""), "scope": self._scopes}
        if login and login.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token}
            form = {**asked, **grant, "scope": " ".join(self._scopes), "client_id": "vllm-patcher"}
            response = self._http.post(realm, data=form)
        else:
            headers = {"Authorization": f"Basic {login.basic}"} if login else {}
            url = httpx.URL(realm).copy_merge_params(asked)
            response = self._http.get(url, headers=headers, follow_redirects=True)
        try:
            answer = unless_transient(response).json()
            token = answer.get("token") or answer["access_token"]
            if response.is_success and re.fullmatch("[!-~]+", token):
                return str(token)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise self.refusal(response, "give a token")
