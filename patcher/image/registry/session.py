"""Requests to one registry: its scheme, logging in, and trying again."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import httpx

from patcher import __version__
from patcher.errors import Unavailable
from patcher.image.reference import HUB
from patcher.image.registry.routes import Router, is_loopback
from patcher.image.registry.trust import Login, stored_login
from patcher.progress import Progress

PAUSES_S = (0.5, 1.0, 2.0, 4.0, 8.0)
_LONGEST_PAUSE_S = 60
_TIMEOUT = httpx.Timeout(300, connect=15)  # A registry may hash a large upload before it answers.


class Passing(Exception):
    """A failure that another try may not meet."""

    def __init__(self, problem: str, pause: float = 0) -> None:
        super().__init__(problem)
        self.pause = pause


class Patience:
    """Counts the failures of one job, and pauses between its tries."""

    def __init__(self, session: "Session") -> None:
        self._session = session
        self.renew()

    def renew(self) -> None:
        self._pauses = iter(PAUSES_S)

    def bear(self, error: Passing | httpx.HTTPError) -> None:
        session = self._session
        problem = session.redact(str(error) or type(error).__name__)
        if "CERTIFICATE_VERIFY_FAILED" in problem or ("[SSL" in problem and "EOF" not in problem):
            raise Unavailable(
                f"{session.host} can't be reached over TLS: {problem}",
                f"Put its authority in /etc/docker/certs.d/{session.host}/ca.crt. If it speaks "
                f"plain HTTP, pass --plain-http {session.host}.",
            )
        pause = next(self._pauses, None)
        if pause is None:
            raise Unavailable(
                f"{session.host} failed {len(PAUSES_S) + 1} times: {problem}",
                "Check its name and the proxy variables, or run again later.",
            )
        pause = max(pause, error.pause if isinstance(error, Passing) else 0)
        session.progress(f"{session.host}: {problem}; trying again in {pause:g} s")
        time.sleep(pause)


class Session:
    def __init__(self, host: str, plain_http: bool, progress: Progress) -> None:
        self.host, self.progress = host, progress
        self._may_be_plain = plain_http or is_loopback(httpx.URL(f"//{host}").host)
        self._http = httpx.Client(
            transport=Router(host),
            timeout=_TIMEOUT,
            trust_env=False,
            headers={"User-Agent": f"vllm-patcher/{__version__}", "Accept-Encoding": "identity"},
        )
        self._authorization = ""
        self._secrets: list[str] = []
        self.scopes: set[str] = set()  # What a token must allow.

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        self._http.close()
        if isinstance(error, httpx.InvalidURL):
            raise Unavailable(f"{self.host} has sent us on to something that is no URL") from None

    @cached_property
    def url(self) -> httpx.URL:
        address = "registry-1.docker.io" if self.host == HUB else self.host
        if self._may_be_plain:
            try:  # This carries no login. A TLS server refuses it in one way or another.
                if self._http.get(f"http://{address}/v2/").status_code not in (301, 308, 400):
                    return httpx.URL(f"http://{address}")
            except (httpx.ReadError, httpx.RemoteProtocolError):
                pass
        return httpx.URL(f"https://{address}")

    def request(self, method: str, path: str, **options: Any) -> httpx.Response:
        """Tried until it gets an answer that stands."""
        patience = Patience(self)
        while True:
            try:
                response = self.send(method, path, **options)
                response.read()
                return response
            except (Passing, httpx.HTTPError) as error:
                patience.bear(error)

    def send(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: Callable[[], bytes | Iterable[bytes]] | None = None,
    ) -> httpx.Response:
        """One try, with its body unread. A body is made anew if a login is asked for."""
        url = self.url.join(path)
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
        return _unless_passing(response)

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
        self.scopes.update(challenge.get("scope", "").split())
        asked: dict[str, Any] = {"service": challenge.get("service", ""), "scope": [*self.scopes]}
        if login and login.identity_token:
            grant = {"grant_type": "refresh_token", "refresh_token": login.identity_token}
            form = {**asked, **grant, "scope": " ".join(self.scopes), "client_id": "vllm-patcher"}
            response = self._http.post(realm, data=form)
        else:
            headers = {"Authorization": f"Basic {login.basic}"} if login else {}
            url = httpx.URL(realm).copy_merge_params(asked)
            response = self._http.get(url, headers=headers, follow_redirects=True)
        try:
            answer = _unless_passing(response).json()
            token = answer.get("token") or answer["access_token"]
            if response.is_success and re.fullmatch("[!-~]+", token):
                return str(token)
        except (ValueError, KeyError, TypeError, AttributeError):
            pass
        raise self.refusal(response, "give a token")


def _unless_passing(response: httpx.Response) -> httpx.Response:
    status = response.status_code
    if status in (408, 429) or (status >= 500 and status != 501):
        response.close()
        asked = response.headers.get("Retry-After", "")
        pause = min(int(asked), _LONGEST_PAUSE_S) if asked.isdecimal() else 0
        raise Passing(f"{status} {response.reason_phrase}", pause)
    return response
