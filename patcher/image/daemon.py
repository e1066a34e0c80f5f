"""The Docker daemon, through its SDK."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from patcher.errors import Unavailable
from patcher.image.formats import ContainerConfig, Platform
from patcher.image.reference import RegistryImage, parse_name
from patcher.progress import Progress

if TYPE_CHECKING:
    from docker import APIClient

Client: TypeAlias = "APIClient"  # The SDK is slow to import, so it is loaded on first use.
Event = dict[str, Any]
_TIMEOUT_S = 3600  # The daemon is silent while it gathers a large image.


@contextlib.contextmanager
def connect() -> Iterator[Client]:
    """Connect to the daemon that `docker` would use. The SDK's errors become Unavailable."""
    import docker
    from docker.errors import APIError, DockerException
    from requests import RequestException
    from urllib3.exceptions import HTTPError

    try:
        client = docker.from_env().api
    except (DockerException, ValueError) as error:
        raise Unavailable(
            f"No Docker engine answers: {_root_cause(error)}",
            "Start one, or set DOCKER_HOST. `--builder layer` and `--rehearse` need none, unless "
            "an image is named as docker-daemon:.",
        ) from None
    client.timeout = _TIMEOUT_S
    try:
        yield client
    except APIError as error:
        raise Unavailable(f"Docker refused: {error.explanation or error.status_code}") from None
    except (DockerException, RequestException, HTTPError) as error:
        raise Unavailable(f"The Docker engine failed: {_root_cause(error)}") from None
    finally:
        client.close()


def inspect(client: Client, name: str) -> dict[str, Any] | None:
    from docker.errors import NotFound

    try:
        return dict(client.inspect_image(name))
    except NotFound:
        return None


def require(client: Client, name: str) -> dict[str, Any]:
    if found := inspect(client, name):
        return found
    raise Unavailable(f"The Docker engine has no image {name}", "`docker images` lists its own.")


def settings_of(inspected: dict[str, Any]) -> ContainerConfig:
    return msgspec.convert(inspected.get("Config") or {}, ContainerConfig)


def platform_of(image: dict[str, Any]) -> Platform:
    return Platform(image["Os"], image["Architecture"], image.get("Variant") or "")


def digest_of(image: dict[str, Any], name: str) -> str:
    """The digest by which the image was pulled under that name, or else its id."""
    wanted = parse_name(name)
    for known in map(parse_name, image.get("RepoDigests") or ()):
        is_same = (known.host, known.repository) == (wanted.host, wanted.repository)
        if is_same and wanted.digest in ("", known.digest):
            return known.digest
    return str(image["Id"])


def pull(
    client: Client, image: RegistryImage, platform: str | None, progress: Progress
) -> dict[str, Any]:
    progress(f"Pulling {image.name}")
    repository = f"{image.host}/{image.repository}"
    events = client.pull(
        repository, image.digest or image.tag, stream=True, decode=True, platform=platform
    )
    finish(events, f"pull {image.name}")
    return require(client, f"{repository}@{image.digest}" if image.digest else image.name)


def push(client: Client, name: str, place: RegistryImage) -> str:
    """Push an image and return its digest. The daemon pushes by tag, so the tag stays there."""
    repository = f"{place.host}/{place.repository}"
    client.tag(name, repository, place.tag)
    events = finish(
        client.push(repository, place.tag, stream=True, decode=True), f"push {place.name}"
    )
    digests = re.findall(r"digest: (sha256:\w+)", " ".join(e.get("status", "") for e in events))
    if not digests:
        raise Unavailable(f"Docker ended its push of {place.name} without naming a digest")
    return str(digests[-1])


def finish(events: Iterable[Event], job: str) -> list[Event]:
    """Consume a daemon's job and return its events, except progress bars. Raises on an error."""
    kept = []
    for event in events:
        if error := event.get("error"):
            raise Unavailable(f"Docker could not {job}: {error}")
        if "progress" not in event:
            kept.append(event)
    return kept


def _root_cause(error: BaseException) -> str:
    while deeper := error.__cause__ or error.__context__:
        error = deeper
    return getattr(error, "strerror", None) or str(error)
