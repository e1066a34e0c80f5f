"""An image in a registry."""

from dataclasses import replace
from functools import partial

from patcher.image import formats
from patcher.image.formats import DOCKER, OCI, Descriptor, Platform
from patcher.image.reference import RegistryImage
from patcher.image.registry.repository import Repository
from patcher.image.stored import Blob, StoredImage, resolve
from patcher.image.streams import Chunks, verified
from patcher.progress import Progress


def read(repository: Repository, place: RegistryImage, platform: Platform | None) -> StoredImage:
    def fetch(descriptor: Descriptor) -> Chunks:
        if descriptor.media_type in (OCI.listing, OCI.manifest, DOCKER.listing, DOCKER.manifest):
            return iter([repository.manifest(descriptor.digest)])
        return repository.download(descriptor)

    def blob(descriptor: Descriptor) -> Blob:
        return Blob(descriptor, partial(fetch, descriptor), place.name, origin=place)

    data = repository.manifest(place.digest or place.tag)
    if place.digest:
        data = b"".join(verified([data], place.digest, f"The manifest of {place.name}"))
    image = resolve(data, blob, place.name, platform)
    return replace(image, name=replace(place, digest=image.digest).name)


def write(repository: Repository, image: StoredImage, tag: str, progress: Progress) -> str:
    """The manifest goes last, so a tag never leads to half an image."""
    manifest = image.manifest_blob
    if repository.digest_of(tag) != manifest.descriptor.digest:
        for blob in (*image.layers, image.config_blob):
            size, digest = blob.descriptor.size, blob.descriptor.digest
            if not repository.has(digest):
                how = "Mounted" if repository.add(blob) else "Sent"
                progress(f"{how} {formats.short(digest)} ({size / 1e6:,.1f} MB)")
        repository.put_manifest(tag, manifest)
    return manifest.descriptor.digest
