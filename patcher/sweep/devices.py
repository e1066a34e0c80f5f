"""Whether a lane's devices and port are free. Memory tells: not every tool lists processes."""

import asyncio
import os
import re
import shutil
import subprocess
import time
from collections.abc import Sequence

from patcher.errors import BadInput, Unavailable
from patcher.processes import probe_port
from patcher.sweep.plan import Lane, Plan, as_strings
from patcher.targets import GENERIC, Target, load_target

_INDEX = re.compile(r"\|\s*(\d+)\s\s")
_MEMORY = re.compile(r"(\d+) ?MiB\s*/\s*\d+ ?MiB")
_TIME_WAIT_S = 65


def used_memory(table: str) -> dict[int, int]:
    """MiB by device, from a table like nvidia-smi's and ixsmi's."""
    used: dict[int, int] = {}
    device = None
    for line in table.splitlines():
        if index := _INDEX.match(line):
            device = int(index[1])
        if (memory := _MEMORY.search(line)) and device is not None:
            used.setdefault(device, int(memory[1]))
    return used


def variable_of(plan: Plan, target: Target) -> str:
    return plan.devices.variable or target.cards.variable


class DeviceMonitor:
    def __init__(self, plan: Plan, target: Target) -> None:
        self._settings, self._are_stand_ins = plan.devices, bool(plan.server.rehearse)
        self._variable = variable_of(plan, target)
        tools = (target.cards.tool, load_target(GENERIC).cards.tool)
        self._usual = list(dict.fromkeys(filter(None, tools)))
        found = [] if self._are_stand_ins else list(filter(shutil.which, self._usual))[:1]
        self._tool = as_strings(plan.devices.command) or found

    def of(self, lane: Lane) -> list[int]:
        """The lane's devices. A lane that names none takes all that this process may use."""
        if self._are_stand_ins and not self._tool:
            return []
        variable = self._variable
        allowed = os.environ.get(variable)
        visible = None if allowed is None else [part.strip() for part in allowed.split(",")]
        if not lane.devices:
            listed = self._memory() if self._tool else {}
            return [device for device in listed if visible is None or str(device) in visible]
        if not self._tool:
            raise Unavailable(
                f"Lane {lane.name} has devices, but there is no {' or '.join(self._usual)} to ask",
                "Name a command that prints such a table in `devices.command`.",
            )
        listed = self._memory()
        for device in lane.devices:
            if device not in listed:
                raise BadInput(
                    f"Lane {lane.name}: {self._tool[0]} doesn't list device {device}",
                    f"It lists: {', '.join(map(str, listed))}."
                    if listed
                    else "Give a `devices.command` whose table is laid out like nvidia-smi's.",
                )
            if visible is not None and str(device) not in visible:
                raise BadInput(f"Lane {lane.name}: device {device} is not in {variable}={allowed}")
        return list(lane.devices)

    def busy(self, devices: Sequence[int]) -> str:
        """A description of the devices that are in use or gone. Empty if all are idle."""
        used = self._memory() if devices else {}
        return "; ".join(
            f"device {n} has {used[n]} MiB in use" if n in used else f"device {n} is gone"
            for n in devices
            if n not in used or used[n] > self._settings.idle_mib
        )

    async def require_idle(self, lane: Lane, devices: Sequence[int], timeout: float = 0) -> None:
        deadline = time.monotonic() + timeout
        while True:
            is_last = time.monotonic() >= deadline  # A slow tool must not use up the timeout.
            if not (busy := await asyncio.to_thread(self.busy, devices)):
                return
            if is_last:
                when = f", {timeout:g} s after our server ended" if timeout else ""
                raise Unavailable(
                    f"Lane {lane.name} is busy: {busy}{when}",
                    "patcher stops nobody else's process. Free it, and run this again.",
                )
            await asyncio.sleep(0.25)

    def _memory(self) -> dict[int, int]:
        try:
            ran = subprocess.run(
                self._tool,
                capture_output=True,
                stdin=subprocess.DEVNULL,
                timeout=120,
                check=True,
                start_new_session=True,  # Ctrl-C is ours to handle.
            )
        except (OSError, subprocess.SubprocessError) as error:
            raise Unavailable(f"The devices can't be listed: {error}") from None
        return used_memory(ran.stdout.decode(errors="replace"))


async def free_port(port: int) -> int:
    """Wait until the port has left TIME_WAIT, which vLLM 0.6.3 can't bind. 0 takes any port."""
    deadline = time.monotonic() + _TIME_WAIT_S
    try:
        chosen = probe_port(port, reuse=bool(port))
    except OSError as error:
        hint = "patcher stops nobody else's process. Free it, or give the lane another `port`."
        raise Unavailable(f"Port {port}: {error.strerror}", hint) from None
    while time.monotonic() < deadline:
        try:
            return probe_port(chosen, reuse=False)
        except OSError:
            await asyncio.sleep(0.25)
    return chosen
