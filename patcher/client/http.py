"""HTTP, with a limit on the time and the size of a whole response."""

import asyncio
import contextlib
import json
import shlex
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

import httpx

from patcher.client.endpoint import Endpoint
from patcher.client.faults import Fault, NoResponse, Skip
from patcher.client.wire import Json
from patcher.errors import BadInput

CHAT, COMPLETIONS, MODELS = "/v1/chat/completions", "/v1/completions", "/v1/models"
MAX_BYTES = 32 * 1024 * 1024
_JSON = {"Content-Type": "application/json"}


@dataclass(frozen=True)
class Request:
    path: str
    body: Json | str | None = None  # None: a GET.

    @property
    def fields(self) -> Json:
        return self.body if isinstance(self.body, dict) else {}

    @property
    def text(self) -> str | None:
        if not isinstance(self.body, dict):
            return self.body
        # Half of a surrogate pair, from an earlier answer, is sent back as a JSON escape.
        return json.dumps(self.body, ensure_ascii=False).encode(errors="backslashreplace").decode()


@dataclass(frozen=True)
class Response:
    status: int
    content_type: str
    data: bytes

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.text.strip() or 'no body'}"


class Client:
    def __init__(self, endpoint: Endpoint, http: httpx.AsyncClient, timeout: float) -> None:
        self.endpoint, self.http, self.timeout = endpoint, http, timeout

    async def send(self, request: Request) -> Response:
        if response := await self.send_for(request, self.timeout):
            return response
        raise NoResponse(f"a whole response within {self.timeout:g} s", "none in that time")

    async def send_for(self, request: Request, seconds: float) -> Response | None:
        """The response, or None after `seconds`. httpx's timeouts restart with every byte."""
        try:
            return await asyncio.wait_for(self._exchange(request), seconds)
        except asyncio.TimeoutError:
            return None
        except httpx.HTTPError as error:
            raise NoResponse("a whole response", describe(error)) from None

    @contextlib.contextmanager
    def reproducing(self, request: Request) -> Iterator[None]:
        """Attach the request's curl command to any Fault or Skip that the block raises."""
        try:
            yield
        except (Fault, Skip) as outcome:
            outcome.repeat = outcome.repeat or self.command(request)
            raise

    def command(self, request: Request) -> str:
        words = ["curl -sSN", shlex.quote(self.endpoint.url + request.path)]
        words += self.endpoint.curl_options
        if (body := request.text) is not None:
            words += ["-H 'Content-Type: application/json' --data-raw", shlex.quote(body)]
        return " ".join(words)

    def build(self, request: Request) -> httpx.Request:
        body = request.text
        method, headers = ("GET", {}) if body is None else ("POST", _JSON)
        url = self.endpoint.url + request.path
        return self.http.build_request(method, url, content=body, headers=headers)

    async def _exchange(self, request: Request) -> Response:
        sent = await self.http.send(self.build(request), stream=True)
        async with contextlib.aclosing(sent) as response:
            data = bytearray()
            async for piece in response.aiter_bytes():
                data += piece
                if len(data) > MAX_BYTES:
                    raise Fault(f"a response of at most {MAX_BYTES >> 20} MiB", "a larger one")
        return Response(response.status_code, response.headers.get("content-type", ""), bytes(data))


@contextlib.asynccontextmanager
async def connect(endpoint: Endpoint, timeout: float) -> AsyncIterator[Client]:
    # Each request gets a new connection, so that an idle one's closing isn't taken for a fault.
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    try:
        http = httpx.AsyncClient(
            headers={"Authorization": endpoint.authorization} if endpoint.authorization else {},
            timeout=None,
            limits=limits,
            transport=_direct(endpoint, limits) if endpoint.is_local else None,
        )
    except (ImportError, ValueError, httpx.InvalidURL):
        raise BadInput(
            "The proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY can't be used",
            "Name an http:// proxy, or unset the variable.",
        ) from None
    async with http:
        yield Client(endpoint, http, timeout)


def _direct(endpoint: Endpoint, limits: httpx.Limits) -> httpx.AsyncHTTPTransport:
    """A transport that uses no proxy from the environment."""
    # Certificates are slow to load, and no redirect is followed that could need them.
    return httpx.AsyncHTTPTransport(verify=endpoint.url.startswith("https:"), limits=limits)


def describe(error: BaseException) -> str:
    """The error's type, and the message of the innermost OSError behind it."""
    kind, words = type(error).__name__, str(error)
    while inner := error.__cause__ or error.__context__:
        error = inner
        words = str(error) if isinstance(error, OSError) and error.errno else words
    return f"{kind}: {words}" if words else kind
