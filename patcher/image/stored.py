"""An image, wherever it is kept: its config, and a way to read each layer."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec

from patcher.errors import BadInput
from patcher.image import formats
from patcher.image.formats import (
    DOCKER,
    OCI,
    ContainerConfig,
    Damaged,
    Descriptor,
    ImageConfig,
    Manifest,
    MediaTypes,
    Platform,
)
from patcher.image.reference import RegistryImage
from patcher.image.streams import Chunks, verified
from patcher.progress import Progress

_MAX_NESTED_INDEXES = 4


@dataclass(frozen=True)
class Access:
    progress: Progress
    platform: Platform | None = None
    plain_http: Collection[str] = ()  # Hosts to reach without TLS, besides loopback.


@dataclass(frozen=True)
class Blob:
    descriptor: Descriptor
    fetch: Callable[[], Chunks]
    home: str = ""  # Where the blob is kept, for messages.
    origin: RegistryImage | None = None  # The repository from which a registry can mount it.

    @classmethod
    def of(cls, media_type: str, data: bytes) -> "Blob":
        return cls(Descriptor(media_type, formats.digest_of(data), len(data)), lambda: iter([data]))

    def __str__(self) -> str:
        return f"Blob {formats.short(self.descriptor.digest)} of {self.home or 'the new image'}"

    def read(self) -> Chunks:
        return verified(self.fetch(), self.descriptor.digest, str(self), self.descriptor.size)

    def document(self) -> bytes:
        if self.descriptor.size > formats.MAX_DOCUMENT_BYTES:
            raise Damaged(str(self), "it is too large for a manifest or a config")
        return b"".join(self.read())


@dataclass(frozen=True)
class StoredImage:
    config_json: bytes
    layers: Sequence[Blob]
    media_types: MediaTypes = OCI
    original_manifest: bytes = b""  # Kept to the byte, so that a copy has the same digest.
    digest: str = ""  # The manifest's digest, or the config's if the store keeps no manifest.
    name: str = ""  # As a Dockerfile's FROM would name it, if that is known.

    @cached_property
    def config(self) -> ImageConfig:
        return formats.decode(self.config_json, ImageConfig, "The image's config")

    @property
    def settings(self) -> ContainerConfig:
        return self.config.config or ContainerConfig()

    @property
    def platform(self) -> Platform:
        return Platform(self.config.os, self.config.architecture, self.config.variant)

    @property
    def diff_ids(self) -> list[str]:
        return self.config.rootfs.diff_ids or []

    @property
    def config_blob(self) -> Blob:
        return Blob.of(self.media_types.config, self.config_json)

    @property
    def manifest_blob(self) -> Blob:
        layers = [layer.descriptor for layer in self.layers]
        manifest = Manifest(2, self.media_types.manifest, self.config_blob.descriptor, layers)
        data = self.original_manifest or msgspec.json.encode(manifest)
        return Blob.of(self.media_types.manifest, data)

    def as_oci(self) -> "StoredImage":
        """The same blobs under OCI's media types."""
        names = dict(zip(DOCKER, OCI, strict=True))
        used = {self.media_types.manifest, *(blob.descriptor.media_type for blob in self.layers)}
        if used.isdisjoint(names):
            return self

        def renamed(old: Descriptor) -> Descriptor:
            media_type = names.get(old.media_type, old.media_type)
            return msgspec.structs.replace(old, media_type=media_type)

        layers = [replace(blob, descriptor=renamed(blob.descriptor)) for blob in self.layers]
        return replace(self, layers=layers, media_types=OCI, original_manifest=b"")

    def checked(self, what: str, platform: Platform | None) -> "StoredImage":
        if len(self.diff_ids) != len(self.layers):
            counts = f"{len(self.layers)} layers, but its config lists {len(self.diff_ids)}"
            raise Damaged(what, f"it has {counts}")
        if platform and self.platform.architecture and not platform.admits(self.platform):
            raise BadInput(f"{what} is for {self.platform}, not {platform}", "Check --platform.")
        return self


def resolve(
    data: bytes, blob: Callable[[Descriptor], Blob], what: str, platform: Platform | None
) -> StoredImage:
    """The image that a manifest describes, or that an index leads to."""
    for _ in range(_MAX_NESTED_INDEXES):
        manifest = formats.decode(data, Manifest, f"The manifest of {what}")
        if manifest.manifests is None:
            break
        data = blob(choose_platform(manifest.manifests, what, platform)).document()
    if manifest.config is None or manifest.config.media_type not in (OCI.config, DOCKER.config):
        raise BadInput(
            f"{what} is not an image in OCI's format or in Docker's schema 2",
            "If it is in the old schema 1, `skopeo copy --format oci` converts it.",
        )
    return StoredImage(
        blob(manifest.config).document(),
        [blob(layer) for layer in manifest.layers or ()],
        DOCKER if manifest.config.media_type == DOCKER.config else OCI,
        original_manifest=data,
        digest=formats.digest_of(data),
    ).checked(what, platform)


def choose_platform(choices: list[Descriptor], what: str, wanted: Platform | None) -> Descriptor:
    # Attestations sit in the index too, under the platform unknown/unknown.
    choices = [c for c in choices if not (c.platform and c.platform.os == "unknown")]
    if len(choices) == 1:
        return choices[0]
    platform = wanted or formats.this_platform()
    for choice in choices:
        if choice.platform and platform.admits(choice.platform):
            return choice
    found = ", ".join(str(choice.platform or "no platform") for choice in choices)
    raise BadInput(
        f"{what}: expected an image for {platform}, found {found or 'none'}",
        "Choose one with --platform.",
    )
