"""Run a plan's lanes side by side, from wherever an earlier run of it stopped."""

import asyncio
import contextlib
import signal
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher.errors import Inconclusive, PatcherError, Unavailable
from patcher.progress import Progress
from patcher.sweep.devices import Cards, free_port
from patcher.sweep.locks import hold, machine_lock
from patcher.sweep.plan import Lane
from patcher.sweep.processes import end_strays
from patcher.sweep.records import Run
from patcher.sweep.running import Runner
from patcher.sweep.schedule import Step, all_steps, baseline_name, opening
from patcher.sweep.setup import Setup
from patcher.sweep.store import Store

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_AGAIN = "Run the same command again to resume."


@dataclass(frozen=True)
class _Claim:
    """A lane that is ours."""

    lane: Lane
    devices: list[int]
    runner: Runner


class Sweep:
    def __init__(
        self, setup: Setup, store: Store, progress: Progress, on_run: Callable[[Run], None]
    ) -> None:
        self._setup, self._plan, self._store = setup, setup.plan, store
        self._progress, self._on_run = progress, on_run
        self._cards = Cards(self._plan, setup.host.target)

    def run(self, mark: str, deadline: float | None) -> PatcherError | None:
        """Returns what stopped it early. The store must be open, and have given `mark`."""
        if not self._waiting():
            return None
        with self._claimed(mark) as claims:
            return asyncio.run(self._run_until(claims, deadline))

    def forget_failures(self) -> None:
        """A lane's last baseline must still come last, so it is measured again too."""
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
            # The keepers of a killed sweep hold this until they have stopped its servers.
            lock = self._store.folder / "servers.lock"
            was_begun = lock.exists()
            slow = Unavailable("An earlier run's servers are still stopping", _AGAIN)
            shared = stack.enter_context(hold(lock, slow, self._plan.server.stop_timeout + 120))
            claims = []
            for lane in self._plan.lanes:
                name, devices = self._setup.server_name(mark, lane), self._cards.of(lane)
                if was_begun:
                    end_strays(name, self._setup.host.cleanup(name))
                locks = [shared]
                for what, path in _locks(lane, devices).items():
                    busy = Unavailable(f"Lane {lane.name} is busy: {what} is locked ({path})")
                    locks.append(stack.enter_context(hold(path, busy, patience=0.5)))
                claims.append(_Claim(lane, devices, Runner(self._setup, self._store, name, locks)))
            yield claims

    async def _run_until(
        self, claims: Sequence[_Claim], deadline: float | None
    ) -> PatcherError | None:
        loop, work = asyncio.get_running_loop(), asyncio.create_task(self._run_lanes(claims))
        reasons: list[str] = []

        def stop(reason: str) -> None:
            if not reasons:  # A second Ctrl-C must not cut the stopping short.
                reasons.append(reason)
                work.cancel()
                self._progress(f"Stopping the servers: {reason}")

        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As nohup leaves SIGHUP.
                loop.add_signal_handler(number, stop, "the sweep was interrupted")
        if deadline is not None:
            loop.call_later(deadline, stop, "the deadline has passed")
        try:
            return await work
        except asyncio.CancelledError:
            return Inconclusive(f"Not every run was made, since {reasons[0]}", _AGAIN)

    async def _run_lanes(self, claims: Sequence[_Claim]) -> PatcherError | None:
        for claim in claims:
            await self._cards.require_idle(claim.lane, claim.devices)
            await free_port(claim.lane.port)
        while steps := self._waiting():  # A second time, once the gates have decided.
            lanes = (self._run_lane(c, [s for s in steps if s.lane == c.lane]) for c in claims)
            for error in await asyncio.gather(*lanes, return_exceptions=True):
                if isinstance(error, PatcherError):
                    return error
                if error:
                    raise error
        return None

    async def _run_lane(self, claim: _Claim, steps: Sequence[Step]) -> None:
        lane, cards = claim.lane, self._cards
        await asyncio.sleep(lane.delay if steps else 0)
        for step in steps:
            await cards.require_idle(lane, claim.devices)
            port = await free_port(lane.port)
            self._progress(f"{step.name}: starting on port {port}")
            try:
                self._on_run(await claim.runner.run(step, port))
            finally:
                await cards.require_idle(lane, claim.devices, self._plan.devices.release_timeout)


def _locks(lane: Lane, devices: Sequence[int]) -> dict[str, Path]:
    locks = {f"device {device}": machine_lock(f"device-{device}") for device in devices}
    locks |= {f"port {lane.port}": machine_lock(f"port-{lane.port}")} if lane.port else {}
    return locks | ({"its `lock`": Path(lane.lock)} if lane.lock else {})
