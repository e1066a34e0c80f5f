"""Bring an image from where it is kept to where it is needed."""

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from patcher.errors import BadInput
from patcher.image import daemon
from patcher.image.reference import EngineImage, Reference, RegistryImage
from patcher.rehearsal.cache import Progress

if TYPE_CHECKING:
    from docker import APIClient


@contextlib.contextmanager
def in_engine(
    client: "APIClient", reference: Reference, progress: Progress
) -> Iterator[dict[str, Any]]:
    """The engine's description of the image."""
    if isinstance(reference, EngineImage):
        yield daemon.require(client, reference.name)
    elif isinstance(reference, RegistryImage):
        local = daemon.inspect(client, reference.name) if reference.is_bare else None
        yield local or daemon.pull(client, reference, None, progress)
    else:
        raise BadInput(f"{reference} is not in an engine or a registry", "Load it first.")
