"""Fetch a client's links, without letting it reach the server's own network."""

from __future__ import annotations

import asyncio
import re
import socket
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urljoin, urlsplit

import aiohttp
from aiohttp.abc import AbstractResolver
from yarl import URL

from .addresses import is_public

_MAX_BYTES = 64 * 2**20  # For all of a request's links, which is as much as its body may hold.
_MAX_REDIRECTS = 5
_MAX_LINK = 2**14  # Characters. A link is parsed in the event loop.
_REDIRECTS = (301, 302, 303, 307, 308)
_HEADERS = {"Accept-Encoding": "identity", "User-Agent": "vLLM"}
_ENCODED = re.compile(r"(?:[\w.~!$&'()*+,;=:@/?-]|%[0-9a-fA-F]{2})*", re.ASCII)

# A look-up can't be cancelled, so slow ones must not take the threads of other work.
_lookups = ThreadPoolExecutor(16, thread_name_prefix="lookups")


class Fetcher:
    """Fetches the links of one request. With `allowed_hosts`, only from those, private or not."""

    def __init__(self, allowed_hosts: Iterable[str], timeout: float) -> None:
        self._allowed = set(map(_plain, allowed_hosts))
        self._timeout, self._room = timeout, _MAX_BYTES

    async def fetch(self, link: str) -> bytes:
        if len(link) > _MAX_LINK:
            raise ValueError(f"its URL isn't a data: URL, and has over {_MAX_LINK:,} characters")
        try:
            return await asyncio.wait_for(self._follow(_as_written(link)), self._timeout)
        except asyncio.TimeoutError:
            raise ValueError(f"its link didn't load within {self._timeout:g} s") from None
        except (aiohttp.ClientError, OSError) as error:  # Its text may quote what answered.
            raise ValueError(f"its link can't be fetched ({type(error).__name__})") from None

    async def _follow(self, url: URL) -> bytes:
        for _ in range(1 + _MAX_REDIRECTS):
            # Connect to the addresses that were checked: a second look-up might give others.
            connector = aiohttp.TCPConnector(resolver=_Resolved(await self._addresses(url)))
            session = aiohttp.ClientSession(connector=connector, auto_decompress=False)
            async with session, session.get(url, headers=_HEADERS, allow_redirects=False) as answer:
                if answer.status not in _REDIRECTS or "Location" not in answer.headers:
                    return await self._read(answer)
                url = _as_written(urljoin(str(url), answer.headers["Location"]))
        raise ValueError(f"its link redirects more than {_MAX_REDIRECTS} times")

    async def _addresses(self, url: URL) -> list[tuple[int, str]]:
        host = url.raw_host
        if url.scheme not in ("http", "https") or not host:
            raise ValueError("its URL must start with data:, http:// or https://")
        if self._allowed and self._allowed.isdisjoint(map(_plain, (host, url.host or host))):
            raise ValueError(f"{host:.253} is not among this server's --allowed-media-domains")
        found = await asyncio.get_running_loop().run_in_executor(
            _lookups, socket.getaddrinfo, host, url.port, socket.AF_UNSPEC, socket.SOCK_STREAM
        )
        addresses = [(int(family), str(address[0])) for family, *_, address in found]
        if not self._allowed and not all(is_public(address) for _, address in addresses):
            raise ValueError(
                f"{host} is a private or local address, which needs --allowed-media-domains"
            )
        return addresses

    async def _read(self, answer: aiohttp.ClientResponse) -> bytes:
        if answer.status != 200:
            raise ValueError(f"its link gives HTTP {answer.status}")
        self._require_room(answer.content_length or 0)
        pieces = []
        async for piece in answer.content.iter_any():
            self._require_room(len(piece))
            self._room -= len(piece)
            pieces.append(piece)
        return b"".join(pieces)

    def _require_room(self, size: int) -> None:
        if size > self._room:
            raise ValueError(f"a request's links may hold {_MAX_BYTES >> 20} MiB in all")


class _Resolved(AbstractResolver):
    def __init__(self, addresses: list[tuple[int, str]]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[Any]:
        common = {"hostname": host, "port": port, "proto": 0, "flags": socket.AI_NUMERICHOST}
        return [{**common, "family": kind, "host": address} for kind, address in self._addresses]

    async def close(self) -> None:
        """aiohttp requires this method, though there is nothing to release."""


def _as_written(link: str) -> URL:
    """yarl undoes escapes such as %2F and %3A, which spoils a signature over the link's text."""
    url, parts = URL(link), urlsplit(link)
    if "./" in parts.path or not _ENCODED.fullmatch(f"{parts.path}?{parts.query}"):
        return url
    return URL(parts._replace(netloc=url.raw_authority).geturl(), encoded=True)


def _plain(host: str) -> str:
    return host.lower().strip("[]").removesuffix(".")
