"""The Docker builder: the daemon builds the rendered context, and loads the result's modules."""

import contextlib
import io
import json
import re
import tarfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from patcher.errors import CheckFailed, DoesNotFit, PatcherError, Unavailable, by_status
from patcher.image import context, daemon, labels, tool, transfer
from patcher.image.container import created, receipt_in
from patcher.image.events import Imported
from patcher.image.fallback import settled
from patcher.image.recipe import NEWLINE, Recipe
from patcher.image.reference import DaemonImage, Reference, RegistryImage
from patcher.image.stored import Access
from patcher.progress import Progress
from patcher.targets import load_target

_PROBE = """
import json, os, sys
try:
    glibc = [int(part) for part in os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")[:2]]
except (AttributeError, OSError, ValueError):
    glibc = None
print(json.dumps(dict(interpreter=sys.executable, python=sys.version_info[:2], glibc=glibc)))
"""


@dataclass(frozen=True)
class Built:
    client: daemon.Client
    name: str  # A temporary tag.
    recipe: Recipe
    base: context.Base
    tool: bytes

    def verify_imports(self, progress: Progress) -> Imported:
        """The report of `verify --import`, run in a container of the new image."""
        command = self.base.runtime.command(tool.HOME, "verify", "--import", "--json")
        with _job(self.client, self.name, self.recipe.sourcing(tuple(command))) as container:
            self.client.put_archive(container, "/", _moved(self.tool, tool.HOME))
            status, report, shown = _run(self.client, container)
        for line in shown.splitlines():
            progress(line)
        try:  # An environment script may have printed before the report.
            return msgspec.json.decode(report[report.rindex('{\n  "ok"') :], type=Imported)
        except ValueError:
            raise CheckFailed(
                f"verify --import ended with status {status}, and no report"
            ) from None

    def publish(self, output: Reference, access: Access, *, thin: bool) -> str:
        if isinstance(output, DaemonImage):
            repository, _, tag = output.name.rpartition(":")
            self.client.tag(self.name, repository, tag)
            return str(daemon.require(self.client, self.name)["Id"])
        if isinstance(output, RegistryImage):
            return daemon.push(self.client, self.name, output)
        with transfer.opened(DaemonImage(self.name), access) as image:
            return transfer.publish(image, output, access, self.base.lineage.layers or 0, thin)


@contextlib.contextmanager
def built(recipe: Recipe, place: Reference, access: Access, *, fresh: bool) -> Iterator[Built]:
    """Build the image under a temporary tag. It is removed afterwards, unless published."""
    with (
        daemon.connect() as client,
        transfer.in_daemon(client, place, access) as found,
        transfer.temporary_tag(client) as name,
    ):
        base = context.Base(
            found["Id"],
            _probe(client, found, load_target(recipe.target).python.interpreter),
            daemon.settings_of(found),
            _lineage(place, found, access),
        )
        files = context.render(recipe, base, "", name, access.progress)
        arguments = {NEWLINE: "\n"} if recipe.needs_newline else {}
        options = {"tag": name, "buildargs": arguments, "nocache": fresh}
        needed = {key: files[key] for key in ("Dockerfile", context.TOOL)}
        _build(client, needed, access.progress, options)
        # Only the plan, which ran inside, could tell which overlays and command the base needs.
        with _job(client, name, ["none"]) as container:
            receipt = receipt_in(client, container)
        assert receipt, "the build has verified it"
        overlays = labels.applied(receipt)
        command = json.dumps(settled(recipe, overlays, access.progress).cmd, ensure_ascii=False)
        last = f'FROM {name}\nLABEL {labels.OVERLAYS}="{overlays}"\nCMD {command}\n'
        _build(client, {"Dockerfile": last.encode()}, lambda line: None, {"tag": name})
        yield Built(client, name, recipe, base, files[context.TOOL])


def _lineage(place: Reference, found: dict[str, Any], access: Access) -> labels.BaseLabels:
    layers = len(found["RootFS"].get("Layers") or ())
    if isinstance(place, RegistryImage | DaemonImage):
        return labels.BaseLabels(place.name, daemon.digest_of(found, place.name), layers)
    with transfer.opened(place, access) as image:
        return labels.BaseLabels(image.name, image.digest, layers)


def _probe(client: daemon.Client, image: dict[str, Any], preferred: str) -> tool.Runtime:
    from docker.errors import APIError

    for interpreter in (preferred, "python3"):
        with _job(client, image["Id"], [interpreter, "-I", "-S", "-B", "-c", _PROBE]) as container:
            try:
                status, facts, problem = _run(client, container)
            except APIError as error:
                status, problem = 127, str(error.explanation)
        if status == 0:
            fields = {**json.loads(facts), "architecture": image["Architecture"]}
            return msgspec.convert(fields, tool.Runtime)
    raise DoesNotFit(
        f"The base's Python doesn't run in this engine: {problem.strip()[-300:]}",
        "`--builder layer` runs nothing in the base, whatever its architecture.",
    )


def _job(
    client: daemon.Client, image: str, command: list[str]
) -> contextlib.AbstractContextManager[str]:
    """A container that bypasses the ENTRYPOINT, and runs as root so as to read every file."""
    host_config = {"NetworkMode": "none", "LogConfig": {"Type": "json-file"}}
    return created(client, image, entrypoint=command, user="0", host_config=host_config)


def _run(client: daemon.Client, container: str) -> tuple[int, str, str]:
    client.start(container)
    status = client.wait(container)["StatusCode"]
    out, err = (
        client.logs(container, stdout=is_out, stderr=not is_out) for is_out in (True, False)
    )
    return status, out.decode(errors="replace"), err.decode(errors="replace")


def _build(
    client: daemon.Client, files: Mapping[str, bytes], progress: Progress, options: dict[str, Any]
) -> None:
    events = client.build(
        fileobj=io.BytesIO(tool.archived(files)),
        custom_context=True,
        network_mode="none",
        use_config_proxy=False,
        forcerm=True,
        rm=True,
        decode=True,
        **options,
    )
    step: list[str] = []
    unfinished = ""
    for event in events:
        *lines, unfinished = (unfinished + event.get("stream", "")).split("\n")
        for line in (re.sub(r"\x1b\[[0-9;]*m", "", line).rstrip() for line in lines):
            if line and not line.startswith((" --->", "Removing intermediate")):
                # A variable or the command may hold a token, and CI keeps its logs.
                line = re.sub(r"^(Step \d+/\d+ : (?:ENV \w+|CMD)).*", r"\1", line)
                step = [line] if re.match(r"Step \d+/\d+ :", line) else [*step, line]
                progress(line)
        if "error" in event:
            raise _failure(step, event)


def _failure(step: list[str], event: daemon.Event) -> PatcherError:
    """The error of a failed build. If patcher failed inside, its words and status are kept."""
    heading, *output = step or ["its start"]
    start = next((n for n, line in enumerate(output) if line.startswith("Error: ")), None)
    status = (event.get("errorDetail") or {}).get("code")
    kind = Unavailable if start is None else by_status(status)
    cause = [*output[-10:], event["error"]] if start is None else output[start:]
    lines = [line.removeprefix("Error: ") for line in cause]
    return kind("\n  ".join([f"The build failed at {heading[:160]}", *lines]))


def _moved(archive: bytes, folder: str) -> bytes:
    with tarfile.open(fileobj=io.BytesIO(archive)) as old:
        streams = ((member.name, old.extractfile(member)) for member in old)
        return tool.archived(
            {f"{folder[1:]}/{name}": data.read() for name, data in streams if data}
        )
