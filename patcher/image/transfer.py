"""Read and write an image by its reference, whichever kind that is."""

import contextlib
import secrets
from collections.abc import Iterator
from os.path import realpath  # Path.resolve raises on a loop of links.
from typing import Any

from patcher.errors import BadInput
from patcher.image import daemon
from patcher.image.reference import ArchiveImage, DaemonImage, LayoutImage, Reference, RegistryImage
from patcher.image.stored import Access, StoredImage
from patcher.image.stores import archive, docker_daemon, layout


@contextlib.contextmanager
def opened(reference: Reference, access: Access) -> Iterator[StoredImage]:
    match reference:
        case RegistryImage():
            from patcher.image.stores import registry

            with registry.read(reference, access) as image:
                yield image
        case DaemonImage():
            with docker_daemon.read(reference, access) as image:
                yield image
        case ArchiveImage():
            yield archive.read(reference, access.platform)
        case LayoutImage():
            yield layout.read(reference, access.platform)


def check_output(output: Reference, source: Reference, *, thin: bool = False) -> None:
    """Refuse, before the work starts, an output that can't be written."""
    if thin and not isinstance(output, ArchiveImage):
        raise BadInput(
            f"--thin can't write {output}", "Give --output docker-archive:FILE:NAME:TAG."
        )
    if isinstance(source, LayoutImage):
        source = LayoutImage(source.path, layout.default_tag(source))
    match output, source:
        case ArchiveImage(), ArchiveImage() if realpath(output.path) == realpath(source.path):
            raise BadInput(f"{output} would overwrite the image that it is made from")
        case _ if _tag_of(output) == _tag_of(source):
            raise BadInput(f"{output} would overwrite the image that it is made from")
        case ArchiveImage(), _ if output.path.exists() and not output.path.is_file():
            raise BadInput(f"{output.path} exists, and is not a file", "Name the archive itself.")
        case LayoutImage(), _:
            layout.check_writable(output)
        case RegistryImage() | DaemonImage() | ArchiveImage(), _ if "sha256:" in output.name:
            raise BadInput(f"{output}: an output is named by a tag, not by a digest")
        case DaemonImage(), _:
            with daemon.connect():
                pass


def publish(
    image: StoredImage, output: Reference, access: Access, base_layers: int = 0, thin: bool = False
) -> str:
    """Write an image to `output`, and return the digest by which it is known there."""
    match output:
        case RegistryImage():
            from patcher.image.stores import registry

            return registry.write(image, output, access)
        case DaemonImage():
            with daemon.connect() as client:
                return docker_daemon.load(client, image, output.name, base_layers)
        case ArchiveImage():
            return archive.write(image, output, base_layers if thin else 0)
        case LayoutImage():
            return layout.write(image, output)


@contextlib.contextmanager
def in_daemon(
    client: daemon.Client, reference: Reference, access: Access
) -> Iterator[dict[str, Any]]:
    """`docker inspect` of the image, pulled or loaded as needed. A loaded one goes afterwards."""
    if isinstance(reference, DaemonImage):
        yield daemon.require(client, reference.name)
    elif isinstance(reference, RegistryImage):
        local = daemon.inspect(client, reference.name) if reference.is_bare else None
        if local and (not access.platform or access.platform.admits(daemon.platform_of(local))):
            yield local
        else:
            platform = str(access.platform) if access.platform else None
            yield daemon.pull(client, reference, platform, access.progress)
    else:
        with opened(reference, access) as image, temporary_tag(client) as name:
            access.progress(f"Loading {reference} into the engine")
            yield daemon.require(client, docker_daemon.load(client, image, name))


@contextlib.contextmanager
def temporary_tag(client: daemon.Client) -> Iterator[str]:
    """A tag for an unpublished image. The image is removed with it, unless it has another."""
    from docker.errors import APIError

    name = f"patcher-unpublished:{secrets.token_hex(6)}"
    try:
        yield name
    finally:
        with contextlib.suppress(APIError):
            client.remove_image(name, noprune=True)


def _tag_of(reference: Reference) -> object:
    if isinstance(reference, LayoutImage):
        return realpath(reference.path), reference.tag or "latest"
    return reference
