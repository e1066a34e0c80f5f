"""Run a plan's lanes side by side, from wherever an earlier run of it stopped."""

import asyncio
import contextlib
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher.errors import CheckFailed, Inconclusive, PatcherError, Unavailable
from patcher.processes import hold
from patcher.progress import Phase
from patcher.sweep.devices import DeviceMonitor, free_port
from patcher.sweep.page import as_html
from patcher.sweep.plan import Lane
from patcher.sweep.processes import end_orphans
from patcher.sweep.records import Run
from patcher.sweep.report import Report, make_report
from patcher.sweep.running import Runner
from patcher.sweep.schedule import Step, all_steps, baseline_name, opening
from patcher.sweep.setup import Setup
from patcher.sweep.store import Store, write_json
from patcher.wholefiles import write_whole

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_AGAIN = "Run the same command again to resume."


@dataclass(frozen=True)
class _Claim:
    """A lane whose devices and port this sweep has locked."""

    lane: Lane
    devices: list[int]
    runner: Runner


class Sweep:
    def __init__(
        self, setup: Setup, store: Store, notify: Callable[[str | Phase | Run], None]
    ) -> None:
        self._setup, self._plan, self._store, self._notify = setup, setup.plan, store, notify
        self._monitor = DeviceMonitor(self._plan, setup.host.target)

    def run(self, until: float | None, *, retry: bool) -> tuple[Report, PatcherError | None]:
        """Make the missing runs and write the report. `until` is by the monotonic clock.

        Returns the report, and the error that stopped the sweep or that its status stands for.
        """
        store, inputs, failure = self._store, self._setup.inputs(), None
        with store.opened(inputs) as mark:
            if retry:
                self._forget_failures()
            held = f", which holds {done} runs" if (done := len(store.runs())) else ""
            self._notify(Phase("Sweep", f"into {store.folder}{held}"))
            if self._waiting():
                with self._claimed(mark) as claims:
                    failure = asyncio.run(self._run_until(claims, until))
            report = make_report(self._setup, store, inputs)
            write_json(store.folder / "report.json", report)
            write_whole(store.folder / "report.html", [as_html(report).encode(errors="replace")])
        if not failure and report.status in ("FAIL", "INCONCLUSIVE"):
            again = any(run.failure or run.doubt for run in report.runs)
            hint = "--retry makes the runs again that failed or were doubted." if again else ""
            kind = CheckFailed if report.status == "FAIL" else Inconclusive
            failure = kind(report.conclusion, hint)
        return report, failure

    def _forget_failures(self) -> None:
        """Set failed runs aside, and with them each affected lane's last baseline."""
        runs = self._store.runs()
        failed = [run for run in runs.values() if run.failure or run.doubt]
        gates = {step.name for step in opening(self._plan) if step.gate}
        changes_ladders = any(run.name in gates for run in failed)
        lanes = {run.lane for run in (runs.values() if changes_ladders else failed)}
        lasts = (baseline_name(lane, "last") for lane in lanes)
        for name in dict.fromkeys((*lasts, *(run.name for run in failed))):
            if name in runs:
                self._store.set_aside(name)

    def _waiting(self) -> list[Step]:
        runs = self._store.runs()
        return [step for step in all_steps(self._plan, runs) if step.name not in runs]

    @contextlib.contextmanager
    def _claimed(self, mark: str) -> Iterator[list[_Claim]]:
        with contextlib.ExitStack() as stack:
            # The supervisors of a killed sweep hold this lock until they have stopped its servers.
            lock = self._store.folder / "servers.lock"
            was_begun = lock.exists()
            slow = Unavailable("An earlier run's servers are still stopping", _AGAIN)
            shared = stack.enter_context(hold(lock, slow, self._plan.server.stop_timeout + 120))
            claims = []
            for lane in self._plan.lanes:
                name, devices = self._setup.server_name(mark, lane), self._monitor.of(lane)
                if was_begun:
                    end_orphans(name, self._setup.host.cleanup(name))
                locks = [shared]
                for what, path in _locks(lane, devices).items():
                    busy = Unavailable(f"Lane {lane.name} is busy: {what} is locked ({path})")
                    locks.append(stack.enter_context(hold(path, busy, timeout=0.5)))
                claims.append(_Claim(lane, devices, Runner(self._setup, self._store, name, locks)))
            yield claims

    async def _run_until(
        self, claims: Sequence[_Claim], until: float | None
    ) -> PatcherError | None:
        loop, work = asyncio.get_running_loop(), asyncio.create_task(self._run_lanes(claims))
        reasons: list[str] = []

        def stop(reason: str) -> None:
            if not reasons:  # A second Ctrl-C must not cut the stopping short.
                reasons.append(reason)
                work.cancel()
                self._notify(f"Stopping the servers: {reason}")

        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # nohup ignores SIGHUP.
                loop.add_signal_handler(number, stop, "the sweep was interrupted")
        if until is not None:
            loop.call_at(until, stop, "the deadline has passed")
        try:
            return await work
        except asyncio.CancelledError:
            return Inconclusive(f"Not every run was made, since {reasons[0]}", _AGAIN)

    async def _run_lanes(self, claims: Sequence[_Claim]) -> PatcherError | None:
        for claim in claims:
            await self._monitor.require_idle(claim.lane, claim.devices)
            await free_port(claim.lane.port)
        while steps := self._waiting():  # This loops again once the gates have decided.
            lanes = (self._run_lane(c, [s for s in steps if s.lane == c.lane]) for c in claims)
            for error in await asyncio.gather(*lanes, return_exceptions=True):
                if isinstance(error, PatcherError):
                    return error
                if error:
                    raise error
        return None

    async def _run_lane(self, claim: _Claim, steps: Sequence[Step]) -> None:
        lane, monitor = claim.lane, self._monitor
        await asyncio.sleep(lane.delay if steps else 0)
        for step in steps:
            await monitor.require_idle(lane, claim.devices)
            port = await free_port(lane.port)
            self._notify(f"{step.name}: starting on port {port}")
            try:
                self._notify(await claim.runner.run(step, port))
            finally:
                await monitor.require_idle(lane, claim.devices, self._plan.devices.release_timeout)


def _locks(lane: Lane, devices: Sequence[int]) -> dict[str, Path]:
    locks = {f"device {device}": machine_lock(f"device-{device}") for device in devices}
    locks |= {f"port {lane.port}": machine_lock(f"port-{lane.port}")} if lane.port else {}
    return locks | ({"its `lock`": Path(lane.lock)} if lane.lock else {})


def machine_lock(name: str) -> Path:
    return Path(tempfile.gettempdir(), f"patcher-{name}.lock")
