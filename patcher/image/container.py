"""Run an image's server in a container, keep its log, and remove the container again."""

import contextlib
import io
import posixpath
import re
import secrets
import socket
import tarfile
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import msgspec

from patcher.errors import BadInput, Unavailable
from patcher.image import cards, daemon
from patcher.image.formats import ContainerConfig
from patcher.image.reference import Reference
from patcher.image.stored import Access
from patcher.image.transfer import in_daemon
from patcher.patching.receipt import RECEIPT, Receipt
from patcher.progress import Progress
from patcher.targets import Target

_GRACE_S = 10


@dataclass(frozen=True)
class RunOptions:
    image: Reference
    target: Target
    log: Path
    model: Path | None = None  # Mounted read-only where the target expects it.
    arguments: Sequence[str] = ()  # Appended to the command.
    command: Sequence[str] | None = None  # In place of the image's own.
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)
    volumes: Sequence[str] = ()  # As `docker run --volume` takes them.


@dataclass(frozen=True)
class Container:
    client: daemon.Client
    id: str
    url: str
    command: list[str] = field(repr=False)
    environment: dict[str, str] = field(repr=False)
    devices: list[str]  # The target's devices that it got, or the runtime's option.
    receipt: Receipt | None
    _logger: threading.Thread

    def exit_status(self) -> int | None:
        """None while the container runs. Once there is a status, the log is complete."""
        state = self.client.inspect_container(self.id)["State"]
        if state["Running"]:
            return None
        self._logger.join(_GRACE_S)
        return int(state["ExitCode"])


@contextlib.contextmanager
def started(run: RunOptions, progress: Progress) -> Iterator[Container]:
    """The container, just started. Its server may take minutes more to answer."""
    needs = run.target.container
    given = cards.granted(run.target)
    devices = list(given.devices or cards.runtime_options(given)[:1]) if given else []
    model = [f"{run.model}:{needs.model}:ro"] if run.model else []
    binds = binds_of([*model, *run.volumes])
    with contextlib.ExitStack() as stack:
        log = stack.enter_context(_open_log(run.log))
        client = stack.enter_context(daemon.connect())
        if not client.base_url.startswith("http+docker://localhost"):
            raise BadInput("DOCKER_HOST is not a socket of this machine", "Run patcher beside it.")
        image = stack.enter_context(in_daemon(client, run.image, Access(progress)))
        config = daemon.settings_of(image)
        command = [*(run.command or config.cmd or ()), *run.arguments]
        whole = [*(config.entrypoint or ()), *command]
        port = port_of(whole, needs.port)

        # Only the card needs the privileges, so a machine without one grants none.
        if given:
            progress(f"Starting a container with {', '.join(devices)}")
            binds += given.volumes
        else:
            progress("Starting a container with no card: this machine has none of the target's")
        host_config = client.create_host_config(
            binds=binds,
            **(cards.host_settings(given) if given else {}),
            **_network(client, port),
        )
        name = stack.enter_context(
            created(
                client,
                image["Id"],
                command=command,
                environment={**(given.environment if given else {}), **run.environment},
                ports=[port],
                host_config={**host_config, "LogConfig": {"Type": "json-file"}},
            )
        )
        receipt = receipt_in(client, name)
        client.start(name)
        logger = threading.Thread(target=_follow, args=(client, name, log), daemon=True)
        logger.start()
        stack.callback(logger.join, _GRACE_S)
        stack.callback(client.stop, name, _GRACE_S)

        state = client.inspect_container(name)
        published = (state["NetworkSettings"]["Ports"] or {}).get(f"{port}/tcp")
        url = f"http://127.0.0.1:{published[0]['HostPort'] if published else port}"
        environment = daemon.settings_of(state).environment
        yield Container(client, name, url, whole, environment, devices, receipt, logger)


@contextlib.contextmanager
def created(client: daemon.Client, image: str, **settings: Any) -> Iterator[str]:
    """Create a container and remove it afterwards. Naming it first lets Ctrl-C undo it too."""
    from docker.errors import NotFound

    name = f"patcher-{secrets.token_hex(6)}"
    try:
        client.create_container(image, name=name, use_config_proxy=False, **settings)
        yield name
    finally:
        with contextlib.suppress(NotFound):
            client.remove_container(name, v=True, force=True)


def file_in(client: daemon.Client, container: str, path: str) -> bytes | None:
    """A file's content: None if the path is absent, and empty if it is no regular file."""
    from docker.errors import NotFound

    try:
        chunks, _ = client.get_archive(container, path)
    except NotFound:
        return None
    with tarfile.open(fileobj=io.BytesIO(b"".join(chunks))) as archive:
        member = archive.getmember(posixpath.basename(path))
        stream = archive.extractfile(member) if member.isfile() else None
        return stream.read() if stream else b""


def receipt_in(client: daemon.Client, container: str) -> Receipt | None:
    try:
        return msgspec.json.decode(file_in(client, container, RECEIPT) or b"", type=Receipt)
    except msgspec.DecodeError:
        return None


class InspectedImage(NamedTuple):
    id: str
    tags: list[str]
    settings: ContainerConfig
    receipt: Receipt | None
    read: Callable[[str], bytes | None]  # Gives the content of a file, as `file_in` does.


@contextlib.contextmanager
def inspected(reference: Reference, progress: Progress) -> Iterator[InspectedImage]:
    """An image, read through a container that is never started."""
    with (
        daemon.connect() as client,
        in_daemon(client, reference, Access(progress)) as image,
        created(client, image["Id"], entrypoint=["true"]) as name,
    ):
        described = image["Id"], image.get("RepoTags") or [], daemon.settings_of(image)
        yield InspectedImage(*described, receipt_in(client, name), partial(file_in, client, name))


def new_log() -> Path:
    with tempfile.NamedTemporaryFile(prefix="patcher-", suffix=".log", delete=False) as log:
        return Path(log.name)


def port_of(command: Sequence[str], default: int) -> int:
    """The --port of a command, even of a shell's that has the server's flags in one word."""
    given = re.findall(r"(?<!\S)--port[= ]+(\d{1,5})\b", " ".join(command))
    return int(given[-1]) if given else default


def binds_of(volumes: Sequence[str]) -> list[str]:
    binds = []
    for volume in volumes:
        source, _, rest = volume.partition(":")
        if not rest.startswith("/"):
            raise BadInput(f"Can't mount {volume}: expected PATH:/PATH or PATH:/PATH:ro")
        if not Path(source).exists():  # Docker would make an empty folder.
            raise BadInput(f"Can't mount {source}: there is no such file or folder")
        binds.append(f"{Path(source).resolve()}:{rest}")
    return binds


def _network(client: daemon.Client, port: int) -> dict[str, Any]:
    if any(network["Name"] == "bridge" for network in client.networks()):
        return {"port_bindings": {port: ("127.0.0.1", None)}}
    with socket.socket() as probe:  # Another server on the port would pass for the container's.
        if probe.connect_ex(("127.0.0.1", port)) == 0:
            raise Unavailable(
                f"Port {port} is in use, and this engine has only the host's network",
                "Stop that server, or add `-- --port N`.",
            )
    return {"network_mode": "host"}


def _open_log(path: Path) -> IO[bytes]:
    try:
        return path.open("wb", buffering=0)
    except OSError as error:
        raise BadInput(f"Can't keep the log in {path}: {error.strerror}") from None


def _follow(client: daemon.Client, name: str, log: IO[bytes]) -> None:
    # Whatever breaks the log stream also reaches the thread that owns the container.
    with contextlib.suppress(OSError, ValueError):
        for chunk in client.logs(name, stream=True, follow=True):
            log.write(chunk)
