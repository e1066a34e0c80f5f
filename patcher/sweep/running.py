"""One run: start a server, measure it, stop it, and store the result."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from patcher.argv import value_of
from patcher.client import wire
from patcher.client.endpoint import KEY_VARIABLE, parse_endpoint
from patcher.client.faults import Fault
from patcher.client.http import MODELS, Client, Request, connect
from patcher.client.logs import read_log
from patcher.client.redaction import Redactor
from patcher.processes import Process
from patcher.sweep.measuring import Benchmark, Failure
from patcher.sweep.plan import Lane, as_strings
from patcher.sweep.processes import Command, supervised
from patcher.sweep.records import Run
from patcher.sweep.schedule import Step
from patcher.sweep.setup import Setup
from patcher.sweep.store import LOG, Store
from patcher.targets import Log

_SERVER_KEY = "VLLM_API_KEY"
_FORCED_EAGER = "enforce_eager=True"  # In the settings that vLLM logs as its engine starts.


def front_command(lane: Lane, port: int) -> Command:
    words = (word.replace("{port}", str(port)) for word in as_strings(lane.front_command))
    return Command([word.replace("{url}", f"http://127.0.0.1:{port}") for word in words])


@dataclass(frozen=True)
class Runner:
    setup: Setup
    store: Store
    name: str  # Marks this lane's processes, names its container, and is the model's second name.
    locks: Sequence[int]

    async def run(self, step: Step, port: int) -> Run:
        folder = self.store.begin(step.name)
        command = self.setup.command(step.variant, step.lane, port, self.name)
        run = Run(
            name=step.name,
            lane=step.lane.name,
            variant=step.variant.name,
            command=str(command),
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        )
        inherited = (os.environ.get(name, "") for name in (KEY_VARIABLE, _SERVER_KEY, "HF_TOKEN"))
        redact = Redactor([*command.secrets, *inherited])
        async with contextlib.AsyncExitStack() as stack:
            try:
                bench = await self._start(stack, command, step.lane, port, folder)
                count = step.gate.count if step.gate else None
                prompts = self.setup.prompts
                await bench.measure(
                    run, prompts.measured[:count], prompts.warmup, step.variant.depth
                )
            except Failure as failure:
                run.failure = redact.excerpt(str(failure))
            except Fault as fault:
                run.failure = redact.excerpt(f"expected {fault}, found {fault.came}")
            # Read the log before stopping the server, since a clean stop may log a traceback too.
            lines = Log(self.setup.host.target.log.bad, {"eager": (_FORCED_EAGER,)})
            findings = read_log(folder / LOG, lines)
            if findings.bad and not run.failure:
                run.failure = f"the log has a bad line: {redact.excerpt(findings.bad[0])}"
            if run.failure:
                run.cause = list(map(redact.excerpt, findings.cause))
            elif step.variant.eager is False and findings.seen:
                run.notes.append("graphs were asked for, but the server ran eagerly")
            self.store.finish(run)
        return run

    async def _start(
        self,
        stack: contextlib.AsyncExitStack,
        command: Command,
        lane: Lane,
        port: int,
        folder: Path,
    ) -> Benchmark:
        plan = self.setup.plan

        async def start(command: Command, log: str) -> Process:
            grace = plan.server.stop_timeout
            return await stack.enter_async_context(
                supervised(command, folder / log, self.name, self.locks, grace)
            )

        async def reach(url: str, key: str | None) -> Client:
            endpoint = parse_endpoint(url, key)
            return await stack.enter_async_context(connect(endpoint, plan.workload.timeout))

        process = await start(command, LOG)
        variables = os.environ | command.environment
        key = value_of(command.words, "--api-key") or variables.get(_SERVER_KEY)
        server = front = await reach(f"127.0.0.1:{port}", key)
        await self._wait("the server", process, lambda: self._is_ours(server))
        if lane.front:
            front = await reach(lane.front, os.environ.get(KEY_VARIABLE) or key)
        if lane.front_command:
            if await _answers(front):
                raise Failure("another service already answers at the lane's `front`")
            service = await start(front_command(lane, port), "front.log")
            await self._wait("the front service", service, lambda: _answers(front))
        model = value_of(command.words, "--served-model-name") or self.name
        return Benchmark(server, front, model, plan.workload, folder)

    async def _wait(
        self, what: str, process: Process, is_up: Callable[[], Awaitable[bool]]
    ) -> None:
        start, timeout = time.monotonic(), self.setup.plan.server.start_timeout
        while not await is_up():
            waited = time.monotonic() - start
            if process.poll() is not None:
                raise Failure(f"{what} ended with status {process.returncode} before it was ready")
            if waited > timeout:
                raise Failure(f"{what} was not ready within {timeout:g} s")
            await asyncio.sleep(min(0.02 + waited / 20, 0.5))

    async def _is_ours(self, client: Client) -> bool:
        """Whether our server answers. Another may have taken the port since it was free."""
        with contextlib.suppress(Fault):
            if response := await client.send_for(Request(MODELS), 5):
                models = wire.decode(response.data, wire.Models, "models").data
                return any(model.id == self.name for model in models)
        return False


async def _answers(client: Client) -> bool:
    """Whether a front service is up. It may know nothing but chat, so a 404 will do."""
    with contextlib.suppress(Fault):
        response = await client.send_for(Request(MODELS), 5)
        return response is not None and response.status not in (502, 503, 504)
    return False
