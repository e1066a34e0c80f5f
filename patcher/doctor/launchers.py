"""Where the probe runs: on this machine, on the stand-ins, or in a container."""

import contextlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from patcher.doctor.machine import WHERE
from patcher.doctor.rounds import PROBE, VISIBLE, Launcher
from patcher.errors import BadInput, DoesNotFit, Unavailable
from patcher.image import cards, daemon
from patcher.image.container import binds_of, created
from patcher.image.reference import Reference
from patcher.image.stored import Access
from patcher.image.transfer import in_daemon
from patcher.patching.detect import detect
from patcher.processes import process_group
from patcher.progress import Progress
from patcher.rehearsal.stage import set_stage
from patcher.targets import ASSUMED, load_target
from patcher.tree.filesystem import Directory

_GRACE_S = 5
_ENGINE_LIMIT_S = 30
_ON_LOOPBACK = {
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def on_this_machine(python: Path | None, progress: Progress) -> Launcher:
    """In vLLM's own Python, which needn't be patcher's, and with the user's variables."""
    try:
        python = python or Path(detect(Directory(Path("/"))).interpreter or sys.executable)
    except DoesNotFit:
        raise Unavailable(
            "This machine has no vLLM whose Python could run the probe", WHERE
        ) from None
    progress(f"The probe runs in {python}")
    return partial(_process, python, {**os.environ, **_ON_LOOPBACK})


@contextlib.contextmanager
def on_stand_ins(
    root: Path,
    scratch: Path,
    device: str,
    python: Path | None,
    faults: Sequence[str],
    progress: Progress,
) -> Iterator[Launcher]:
    stage = set_stage(scratch, root, device, [])
    if not stage.has_kernels:
        raise DoesNotFit(
            f"{stage.vllm.path} doesn't call the kernels that the stand-ins supply",
            "They stand in only for CoreX's vLLM 0.6.3. `patcher sandbox` makes such a tree.",
        )
    environment = {**stage.environment(), "PATCHER_BAD_CARDS": ",".join(faults)}
    with stage.lifeline():
        yield partial(_process, python or stage.python(progress), environment)


@contextlib.contextmanager
def _process(
    python: Path, environment: Mapping[str, str], folder: Path
) -> Iterator[Callable[[], bool]]:
    command = [str(python.absolute()), str(PROBE), str(folder)]
    with (
        (folder / "log").open("wb") as log,
        process_group(
            command, _GRACE_S, env=environment, stdout=log, stderr=subprocess.STDOUT
        ) as process,
    ):
        yield lambda: process.poll() is None


@contextlib.contextmanager
def in_containers(
    image: Reference, variables: Mapping[str, str], volumes: Sequence[str], progress: Progress
) -> Iterator[Launcher]:
    """One container for each round, with what a server's would get but a network."""
    given, binds = cards.granted(load_target(ASSUMED)), binds_of(volumes)
    inherited = {VISIBLE: os.environ[VISIBLE]} if VISIBLE in os.environ else {}
    environment = {**(given.environment if given else {}), **inherited, **variables, **_ON_LOOPBACK}
    binds += [*(given.volumes if given else ()), f"{PROBE}:/.patcher-probe:ro"]

    with daemon.connect() as client:
        if not client.base_url.startswith("http+docker://localhost"):
            raise BadInput("DOCKER_HOST is not a socket of this machine", "Run patcher beside it.")
        with in_daemon(client, image, Access(progress)) as found:
            devices = ", ".join(given.devices) if given else "no card: this machine has none"
            progress(f"The probe runs in containers with {devices}")

            @contextlib.contextmanager
            def launch(folder: Path) -> Iterator[Callable[[], bool]]:
                host_config = client.create_host_config(
                    binds=[*binds, f"{folder}:/.patcher-round"],
                    network_mode="none",
                    **(cards.host_settings(given) if given else {}),
                )
                with _container(client, found["Id"], environment, host_config, folder) as name:
                    yield lambda: client.inspect_container(name)["State"]["Running"]

            yield launch


@contextlib.contextmanager
def _container(
    client: daemon.Client,
    image: str,
    environment: Mapping[str, str],
    host_config: Mapping[str, object],
    folder: Path,
) -> Iterator[str]:
    from docker.errors import APIError
    from requests import RequestException

    settings = {"entrypoint": ["python3"], "command": ["/.patcher-probe", "/.patcher-round"]}
    host_config = {**host_config, "LogConfig": {"Type": "json-file"}}
    stack, patience = contextlib.ExitStack(), client.timeout
    name = stack.enter_context(
        created(
            client, image, user="0", environment=environment, host_config=host_config, **settings
        )
    )
    try:
        client.start(name)
        yield name
    finally:
        # The engine can't remove a container whose process is stuck. That has been reported.
        client.timeout = _ENGINE_LIMIT_S
        with contextlib.suppress(APIError, RequestException), stack:
            (folder / "log").write_bytes(client.logs(name))
        client.timeout = patience
