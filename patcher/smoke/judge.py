"""Judge a server at a URL, whoever started it."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from patcher.client import wire
from patcher.client.endpoint import KEY_VARIABLE
from patcher.client.faults import Fault, NoResponse, Owner
from patcher.client.http import MODELS, Client, Request, Response, connect
from patcher.client.logs import LogFindings, read_log
from patcher.client.redaction import Redactor
from patcher.errors import BadInput, PatcherError, Unavailable
from patcher.image.rootfs import ImageFiles
from patcher.image.stored import StoredImage
from patcher.progress import Phase
from patcher.smoke.comparison import Comparison
from patcher.smoke.logs import judge_log
from patcher.smoke.options import Options
from patcher.smoke.results import Result
from patcher.smoke.runner import Probe, Runner
from patcher.smoke.session import Server, Session
from patcher.smoke.suite import Check, Suite
from patcher.targets import Target

_STARTING = (502, 503, 504)


@dataclass(frozen=True)
class Plan:
    suite: Suite
    target: Target
    chosen: Collection[str]
    required: Collection[Owner]
    wait: float
    timeout: float
    deadline: float
    probes: Sequence[Probe] = ()  # Probes run before the suite's checks.
    needs_chat: bool = False  # The server counts as started only once it answers a chat.
    stops_when_down: bool = False  # Return at a dead server, so that it can be restarted.
    limits: Mapping[str, float] = field(default_factory=dict)  # Timeouts, by check.


class OpenedImage(NamedTuple):
    name: str
    stored: StoredImage
    files: ImageFiles


class StartedContainer(NamedTuple):
    image: str
    devices: list[str]
    log: Path


@dataclass
class Report:
    """The results of a run. It is filled as the run goes, so it outlives an error."""

    options: Options
    notify: "Notify"
    engine: str | None = None  # The engine of a rehearsed server.
    needs_kernel: str | None = None  # What keeps the tree's own model from being rehearsed.
    container: StartedContainer | None = None
    mtp: wire.Json | None = None
    url: str | None = None
    model: str | None = None
    results: list[Result] = field(default_factory=list)
    cause: list[str] = field(default_factory=list)  # From the log, after a failure.
    comparison: Comparison | None = None

    @property
    def server_facts(self) -> wire.Json:
        facts = {"url": self.url, "model": self.model, "stand_in_kernels": self.options.rehearse}
        return {**facts, "engine": self.engine}

    @property
    def never_started(self) -> bool:
        return [result.name for result in self.results] == ["start"]


# A run's last event is its Report. A build's gate then also sends the error, if there is one.
Event = str | Phase | OpenedImage | Result | Report | PatcherError | OSError
Notify = Callable[[Event], None]


def judge(server: Server, plan: Plan, report: Report) -> set[str]:
    """Run the plan's checks. Returns those that are left, if it stopped at a dead server."""
    return asyncio.run(_Judge(server, plan, report).run())


class _Judge:
    def __init__(self, server: Server, plan: Plan, report: Report) -> None:
        self._server, self._plan, self._report = server, plan, report
        self._redact = Redactor(server.endpoint.secrets)

    async def run(self) -> set[str]:
        server, plan, report = self._server, self._plan, self._report
        report.url = self._redact(server.endpoint.url)
        async with connect(server.endpoint, plan.timeout) as client:
            try:
                with client.reproducing(Request(MODELS)):
                    model = self._choose_model(await self._wait_for_models(client))
            except Fault as fault:
                self._fail_to_start(fault)
                return set()
            report.model = self._redact.excerpt(model.id)
            report.notify(f"{report.url} serves {report.model}")
            session = Session(client, server, model, plan.suite, plan.suite.hints)
            runner = Runner(session, plan.required, plan.deadline, report.notify)
            if plan.needs_chat and (failure := await runner.chat_fault(plan.timeout)):
                self._fail_to_start(failure)
                return set()
            if left := await self._run_checks(runner):
                return left
        findings = self._read_log()
        for result in judge_log(findings, plan.target.log, server.no_kernels):
            if result.name in plan.chosen:
                self._add(result)
        if findings and findings.has_errors and any(r.status == "failed" for r in report.results):
            report.cause = list(map(self._redact.excerpt, findings.cause))
        return set()

    async def _run_checks(self, runner: Runner) -> set[str]:
        plan = self._plan
        every: list[Check | Probe] = [*plan.probes, *plan.suite.checks]
        checks, left = [check for check in every if check.name in plan.chosen], set(plan.chosen)
        for check in checks:
            limit = plan.limits.get(check.name)
            result = await runner.run(check, limit)
            left.remove(check.name)
            is_down = plan.stops_when_down and runner.has_stopped
            if plan.stops_when_down and not is_down and result.status != "not run":
                fault = await runner.chat_fault(min(limit or plan.timeout, plan.timeout))
                is_down = fault is not None
                if fault and result.status != "failed":
                    expected = f"{fault.expected} after this check"
                    result = replace(result, status="failed", expected=expected, came=fault.came)
            self._add(result)
            if is_down and check is not checks[-1]:
                return left
        return set()

    async def _wait_for_models(self, client: Client) -> Response:
        exit_status, wait = self._server.exit_status, self._plan.wait
        until = time.monotonic() + wait
        while True:
            try:
                response = await client.send_for(Request(MODELS), self._poll_timeout(until))
                if response and response.status not in _STARTING:
                    return response
                came = str(response or "no response in time")
            except NoResponse as error:
                came = error.came
            if exit_status and (status := exit_status()) is not None:
                raise NoResponse("the server to start", f"it ended with status {status}")
            if time.monotonic() >= until:
                raise NoResponse(f"a server that answers within {wait:g} s", came)
            await asyncio.sleep(0.25)

    def _poll_timeout(self, until: float) -> float:
        """The timeout of one poll. A server that listens while loading must not outlast --wait."""
        limit = max(until - time.monotonic(), 10) if self._plan.wait else self._plan.deadline
        return min(self._plan.timeout, limit)

    def _choose_model(self, response: Response) -> wire.Model:
        name = self._server.model
        if response.status in (401, 403):
            has_key = self._server.endpoint.authorization
            raise BadInput(
                f"The server {'refuses the' if has_key else 'wants'} credentials: "
                + self._redact.excerpt(str(response)),
                f"Give its key with --api-key or ${KEY_VARIABLE}.",
            )
        try:
            if response.status != 200:
                raise Fault(f"a list of models at {MODELS}, or --model", str(response))
            models = wire.decode(response.data, wire.Models, "a list of models").data
        except Fault:
            if name:
                return wire.Model(name)
            raise
        for model in models:
            if name in (None, model.id):
                return model
        served = self._redact.excerpt(", ".join(model.id for model in models))
        raise BadInput(self._redact(f"The server has no model {name!r}"), f"It has: {served}.")

    def _fail_to_start(self, fault: Fault) -> None:
        report = self._report
        self._add(
            Result("start", "failed", expected=fault.expected, came=fault.came, repeat=fault.repeat)
        )
        if findings := self._read_log():
            report.cause = list(map(self._redact.excerpt, findings.cause))
        if isinstance(fault, NoResponse) and not self._server.exit_status:
            raise Unavailable(
                f"{report.url} can't be reached: {report.results[-1].came}",
                "If the server is still starting, give --wait SECONDS.",
            )

    def _read_log(self) -> LogFindings | None:
        return read_log(self._server.log, self._plan.target.log) if self._server.log else None

    def _add(self, result: Result) -> None:
        self._report.results.append(result.redacted(self._redact))
        self._report.notify(self._report.results[-1])
