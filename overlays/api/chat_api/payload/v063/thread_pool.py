"""Move the slow steps of the tree's handlers to a thread, without rewriting the handlers.

A handler renders and tokenizes in plain calls, where it can't wait. So such a call leaves the
handler by an exception, its work is done in a thread, and the handler is called again, to find the
result ready. Nothing has reached the engine by then. A handler that can't be restarted blocks.
"""

from __future__ import annotations

import asyncio
import contextvars
import functools
import threading
from collections.abc import Awaitable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Callable, TypeVar

from .restartable import is_restartable

_T = TypeVar("_T")
_SHORT_BODY = 16 * 1024  # Bytes that take a few milliseconds, which using a thread would double.

# The event loop's default pool is where an in-process engine runs its steps, so this is another.
_threads = ThreadPoolExecutor(4, thread_name_prefix="prompts")
_is_long = contextvars.ContextVar("is_long", default=False)
_run: contextvars.ContextVar[_Run | None] = contextvars.ContextVar("run", default=None)
may_restart = _run.get  # Truthy while the current handler runs under `handle`.


def note_body_size(size: int) -> None:
    _is_long.set(size > _SHORT_BODY)


async def handle(handler: functools.partial[Awaitable[_T]], *, is_slow: bool = False) -> _T:
    """Call the handler, with its steps in threads if the request's body is long or it `is_slow`."""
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
            loop, context = asyncio.get_running_loop(), contextvars.copy_context()
            run.results[name] = loop.run_in_executor(_threads, context.run, work)
            await asyncio.wait([run.results[name]])
    finally:
        _run.reset(token)
        for result in run.results.values():
            result.cancel()  # If the client has gone while it waits for a thread.
        run.results.clear()  # An error's traceback leads back here, and would keep the prompt.


def step(name: str, work: Callable[[], _T]) -> _T:
    """Do slow work. A second step of the same name blocks, since generation may have begun."""
    run = _run.get()
    if run is None or not run.is_current() or name in run.passed:
        return work()
    if name not in run.results:
        raise _Pause(name, work)
    run.passed.add(name)
    result: _T = run.results[name].result()
    return result


class _Pause(BaseException):
    """Leaves the handler with a step's name and work. An Exception would become a 400."""


class _Run:
    def __init__(self) -> None:
        self.results: dict[str, asyncio.Future[Any]] = {}
        self.passed: set[str] = set()  # The steps that the current call of the handler has passed.
        self._thread, self._task = threading.get_ident(), asyncio.current_task()

    def is_current(self) -> bool:
        return threading.get_ident() == self._thread and asyncio.current_task() is self._task
