"""Move the slow steps of the tree's handlers to a thread, without rewriting the handlers.

A handler renders and tokenizes in plain calls, where it can't wait. So such a call leaves the
handler by an exception, its work is done in a thread, and the handler is called again, to find the
result ready. Nothing has reached the engine by then. Where that would do harm, it works in place.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import functools
import threading
from collections.abc import Awaitable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, TypeVar

from .restartable import is_restartable

_T = TypeVar("_T")
_SHORT_BODY = 16 * 1024  # Takes a few milliseconds, which the way through a thread would double.

# Not the loop's own pool, in which an engine in this process takes its steps.
_threads = ThreadPoolExecutor(4, thread_name_prefix="prompts")
_is_long = contextvars.ContextVar("is_long", default=False)
_run: contextvars.ContextVar[_Run | None] = contextvars.ContextVar("run", default=None)


@contextlib.contextmanager
def for_body_of(size: int) -> Iterator[None]:
    token = _is_long.set(size > _SHORT_BODY)
    try:
        yield
    finally:
        _is_long.reset(token)


async def handle(handler: functools.partial[Awaitable[_T]], *, is_slow: bool = False) -> _T:
    """`is_slow` says that the request may take long although it is short."""
    method = getattr(handler.func, "__func__", handler.func)
    if not ((is_slow or _is_long.get()) and is_restartable(method)):
        return await handler()
    run = _Run()
    token = _run.set(run)
    try:
        while True:
            run.passed.clear()
            try:
                return await handler()
            except _Pause as pause:
                name, work = pause.args
            run.results[name] = in_thread(work)
            await asyncio.wait([run.results[name]])
    finally:
        _run.reset(token)
        for result in run.results.values():
            result.cancel()  # If the client has gone while it waits for a thread.
        run.results.clear()  # An error's traceback leads back here, and would keep the prompt.


def in_thread(work: Callable[[], _T]) -> asyncio.Future[_T]:
    return asyncio.get_running_loop().run_in_executor(
        _threads, contextvars.copy_context().run, work
    )


def step(name: str, work: Callable[[], _T]) -> _T:
    """A handler's second step of one name is done in place, since an answer may precede it."""
    run = _run.get()
    if run is None or not run.is_here() or name in run.passed:
        return work()
    if name not in run.results:
        raise _Pause(name, work)
    run.passed.add(name)
    result: _T = run.results[name].result()
    return result


def render_in_thread_pool(render: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(render)
    def render_in_thread(*args: Any, **options: Any) -> Any:
        return step("render", lambda: render(*args, **options))

    return render_in_thread


def parse_in_thread_pool(parse: Callable[..., Any]) -> Callable[..., Any]:
    """Beside the conversation, it returns a coroutine that fetches the images."""

    @functools.wraps(parse)
    def parse_in_thread(*args: Any, **options: Any) -> Any:
        def work() -> Any:
            parts = parse(*args, **options)
            return tuple(_Once(part) if asyncio.iscoroutine(part) else part for part in parts)

        return step("parse", work) if _run.get() else parse(*args, **options)

    return parse_in_thread


class _Pause(BaseException):
    """Holds a step's name and work. A handler would make a 400 of any Exception."""


class _Run:
    def __init__(self) -> None:
        self.results: dict[str, asyncio.Future[Any]] = {}
        self.passed: set[str] = set()  # By the current call of the handler.
        self._thread, self._task = threading.get_ident(), asyncio.current_task()

    def is_here(self) -> bool:
        return threading.get_ident() == self._thread and asyncio.current_task() is self._task


class _Once:
    """A coroutine that each call of the handler can wait for."""

    def __init__(self, coroutine: Any) -> None:
        self._work = coroutine

    def __await__(self) -> Generator[Any, None, Any]:
        self._work = asyncio.ensure_future(self._work)
        return (yield from self._work.__await__())
