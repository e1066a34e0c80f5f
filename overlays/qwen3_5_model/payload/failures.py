"""In the API server: answer a request whose values overflowed with a 500, never a 200."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any, Callable


class NotFinite(ValueError):
    """A ValueError, since that is what the server's handlers report, in a stream too."""


def raise_failures(client: Any) -> None:
    generate = client.generate
    client.generate = lambda *args, **options: _watch(generate(*args, **options))


async def _watch(results: Any) -> AsyncIterator[Any]:
    try:
        async for result in results:
            if failure := getattr(result.metrics, "failure", None):
                raise NotFinite(failure)
            yield result
    finally:
        await results.aclose()


def blame_the_server(create_error_response: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create_error_response)
    def respond(self: Any, message: str, *args: Any, **options: Any) -> Any:
        if isinstance(sys.exc_info()[1], NotFinite):
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            return create_error_response(self, message, "InternalServerError", status)
        return create_error_response(self, message, *args, **options)

    return respond
