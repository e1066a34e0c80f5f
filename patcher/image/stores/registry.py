"""An image in a registry."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from patcher.errors import BadInput, Unavailable
from patcher.image import formats
from patcher.image.formats import MANIFEST_TYPES, Descriptor
from patcher.image.reference import HUB, RegistryImage
from patcher.image.registry.daemon_config import DaemonConfig
from patcher.image.registry.repository import Repository
from patcher.image.registry.session import Endpoint, Session
from patcher.image.stored import Access, Blob, StoredImage, resolve
from patcher.image.streams import Chunks, regrouped, verified
from patcher.progress import Progress


@contextlib.contextmanager
def read(place: RegistryImage, access: Access) -> Iterator[StoredImage]:
    """Read an image as Docker does: from each of Docker Hub's mirrors, then from its registry."""
    config, progress = DaemonConfig(access.progress), access.progress
    mirrors = config.mirrors if place.host == HUB else []
    endpoints = [Endpoint(urlsplit(url).netloc.lower(), mirror=url) for url in mirrors]
    endpoints.append(_endpoint(place.host, access.plain_http, config))
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(Session(endpoint, progress)) for endpoint in endpoints]
        sources = [Repository(session, place.repository, "pull") for session in sessions]
        for index, mirror in enumerate(endpoints[:-1]):
            try:
                image = _image(sources[index:], place, access)
            except (Unavailable, BadInput) as error:
                progress(f"Passing over the mirror {mirror.host}: {error.message}")
            else:
                progress(f"Reading {place.name} from the mirror {mirror.host}")
                break
        else:
            image = _image(sources[-1:], place, access)
        yield image


def write(image: StoredImage, place: RegistryImage, access: Access) -> str:
    """The manifest goes last, so a tag never leads to half an image."""
    manifest, progress = image.manifest_blob, access.progress
    endpoint = _endpoint(place.host, access.plain_http, DaemonConfig(progress))
    with Session(endpoint, progress) as session:
        repository = Repository(session, place.repository, "pull,push")
        if repository.digest_of(place.tag) != manifest.descriptor.digest:
            for blob in (*image.layers, image.config_blob):
                size, digest = blob.descriptor.size, blob.descriptor.digest
                if not repository.has(digest):
                    how = "Mounted" if repository.add(blob) else "Sent"
                    progress(f"{how} {formats.short(digest)} ({size / 1e6:,.1f} MB)")
            repository.put_manifest(place.tag, manifest)
    return manifest.descriptor.digest


def _endpoint(host: str, plain_http: Collection[str], config: DaemonConfig) -> Endpoint:
    if host in plain_http:
        return Endpoint(host, "first")
    return Endpoint(host, "last" if config.is_insecure(host) else "never")


def _image(sources: Sequence[Repository], place: RegistryImage, access: Access) -> StoredImage:
    """Read the manifest from the first source. The others supply any blob that it fails to."""
    repository = sources[0]

    def fetch(descriptor: Descriptor) -> Chunks:
        if descriptor.media_type in MANIFEST_TYPES:
            return iter([repository.manifest(descriptor.digest)])
        return regrouped(_download(sources, descriptor, access.progress))

    def blob(descriptor: Descriptor) -> Blob:
        return Blob(descriptor, partial(fetch, descriptor), place.name, origin=place)

    data = repository.manifest(place.digest or place.tag)
    if place.digest:
        data = b"".join(verified([data], place.digest, f"The manifest of {place.name}"))
    image = resolve(data, blob, place.name, access.platform)
    return replace(image, name=replace(place, digest=image.digest).name)


def _download(sources: Sequence[Repository], blob: Descriptor, progress: Progress) -> Chunks:
    offset = 0
    for source in sources:
        try:
            for piece in source.download(blob, offset):
                offset += len(piece)
                yield piece
            return
        except Unavailable as error:
            if source is sources[-1]:
                raise
            progress(f"{error.message}. Trying the next source")
