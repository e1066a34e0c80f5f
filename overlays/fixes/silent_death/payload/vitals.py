"""Learn of the engine's death without waiting for a request to run into it."""

from __future__ import annotations

import asyncio
import contextlib
import multiprocessing
from typing import TYPE_CHECKING

import psutil
from vllm.engine.async_llm_engine import AsyncLLMEngine

if TYPE_CHECKING:
    from vllm.engine.protocol import EngineClient

_INTERVAL_S = 0.25


class Vitals:
    def __init__(self, client: EngineClient) -> None:
        self._client = client
        # The engine's process, or with --disable-frontend-multiprocessing the other ranks.
        self._children = multiprocessing.active_children()
        # Noted now, since a killed engine's workers are nobody's children any more.
        self._processes: list[psutil.Process] = []
        for child in self._children:
            with contextlib.suppress(psutil.Error):
                process = psutil.Process(child.pid)
                self._processes += [process, *process.children(recursive=True)]
        self.death: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def has_failed(self) -> bool:
        if self._client.errored:
            self._declare("it reported an error, which is logged above")
        return self.death.done()

    async def watch(self) -> None:
        while not self.has_failed():
            await asyncio.sleep(_INTERVAL_S)
            if cause := self._lost_process():
                self._declare(cause)

    def kill_processes(self) -> None:
        """Workers that linger would keep their cards' memory from the next server."""
        for process in self._processes:
            with contextlib.suppress(psutil.Error):  # psutil spares an id that has been reused.
                process.kill()

    def _lost_process(self) -> str:
        if isinstance(self._client, AsyncLLMEngine):
            try:
                self._client.engine.check_health()
            except Exception as error:
                return str(error) or repr(error)
            return ""
        # An engine that fails exits with 0 too, but so may a helper that a vendor has added.
        codes = [child.exitcode for child in self._children]
        if any(codes) or (codes and None not in codes):
            return f"its process ended with status {next(filter(None, codes), 0)}"
        return ""

    def _declare(self, cause: str) -> None:
        if not self.death.done():
            self.death.set_result(cause)
