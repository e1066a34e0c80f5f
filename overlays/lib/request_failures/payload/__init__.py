"""Answer a request that the engine had to give up with a 500, never a 200."""

from __future__ import annotations

import functools
import sys
from collections.abc import AsyncGenerator
from http import HTTPStatus
from typing import TYPE_CHECKING, Any, Callable

from vllm.logger import init_logger

if TYPE_CHECKING:
    from vllm.outputs import RequestOutput
    from vllm.sequence import SequenceGroup

logger = init_logger(__name__)


class RequestFailed(ValueError):
    """A ValueError, since that is what the server's handlers report, in a stream too."""


def note_failure(seq_group: SequenceGroup, reason: str) -> None:
    """Call this in the engine. A request's metrics reach the server with its output."""
    logger.error("Request %s fails. %s", seq_group.request_id, reason)
    seq_group.metrics.failure = reason


def raising_failures(init_app_state: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(init_app_state)
    def watch_and_init(engine_client: Any, *args: Any, **options: Any) -> Any:
        generate = engine_client.generate
        engine_client.generate = lambda *args, **options: _watch(generate(*args, **options))
        return init_app_state(engine_client, *args, **options)

    return watch_and_init


async def _watch(
    results: AsyncGenerator[RequestOutput, None],
) -> AsyncGenerator[RequestOutput, None]:
    try:
        async for result in results:
            if failure := getattr(result.metrics, "failure", None):
                raise RequestFailed(failure)
            yield result
    finally:
        await results.aclose()


def reporting_as_500(create_error_response: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(create_error_response)
    def respond(self: Any, message: str, *args: Any, **options: Any) -> Any:
        if isinstance(sys.exc_info()[1], RequestFailed):
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            return create_error_response(self, message, "InternalServerError", status)
        return create_error_response(self, message, *args, **options)

    return respond
