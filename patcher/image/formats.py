"""The JSON documents of an image, in OCI's spelling and in Docker's."""

import hashlib
import os
from typing import Annotated, NamedTuple, TypeVar

import msgspec

from patcher.errors import BadInput, Unavailable

MAX_DOCUMENT_BYTES = 16 * 1024 * 1024
Digest = Annotated[str, msgspec.Meta(pattern=r"^sha256:[0-9a-f]{64}\Z")]
_Document = TypeVar("_Document")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}


class MediaTypes(NamedTuple):
    """Media types that go together. Registries and runtimes refuse a mixture."""

    image_index: str
    manifest: str
    config: str
    plain: str
    gzip: str


OCI = MediaTypes(
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.oci.image.layer.v1.tar+gzip",
)
DOCKER = MediaTypes(
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.container.image.v1+json",
    "application/vnd.docker.image.rootfs.diff.tar",
    "application/vnd.docker.image.rootfs.diff.tar.gzip",
)
MANIFEST_TYPES = (OCI.image_index, OCI.manifest, DOCKER.image_index, DOCKER.manifest)
ZSTD = "application/vnd.oci.image.layer.v1.tar+zstd"


class Damaged(Unavailable):
    def __init__(self, what: str, problem: str) -> None:
        super().__init__(f"{what} is damaged: {problem}", "Fetch or save the image again.")


class Platform(msgspec.Struct, frozen=True, omit_defaults=True):
    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))

    def admits(self, other: "Platform") -> bool:
        variants = {self.variant, other.variant} - {""}
        return (self.os, self.architecture) == (other.os, other.architecture) and len(variants) < 2


def parse_platform(text: str) -> Platform:
    match text.strip().lower().split("/"):
        case ["linux", machine, *variant] | [machine, *variant] if (
            machine.replace("_", "").isalnum()
            and machine not in ("linux", "windows", "darwin")
            and len(variant) < 2
            and all(map(str.isalnum, variant))
        ):
            return Platform("linux", _ARCHITECTURES.get(machine, machine), *variant)
    raise BadInput(f"--platform {text}: expected the like of linux/amd64 or linux/arm64")


def this_platform() -> Platform:
    return parse_platform(os.uname().machine)


class Descriptor(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    media_type: str
    digest: Digest
    size: Annotated[int, msgspec.Meta(ge=0)]
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """An image manifest or, with `manifests`, an image index."""

    schema_version: int
    media_type: str = ""
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    manifests: list[Descriptor] | None = None
    annotations: dict[str, str] | None = None


class ContainerConfig(msgspec.Struct, frozen=True, rename="pascal"):
    user: str | None = None
    env: list[str] | None = None
    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    working_dir: str | None = None
    labels: dict[str, str] | None = None

    @property
    def environment(self) -> dict[str, str]:
        return dict(pair.partition("=")[::2] for pair in self.env or ())


class RootFs(msgspec.Struct, frozen=True):
    diff_ids: list[Digest] | None = None  # The digest of each uncompressed layer.


class ImageConfig(Platform, frozen=True):
    config: ContainerConfig | None = None
    rootfs: RootFs = RootFs()
    history: list[dict[str, object]] | None = None


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def short(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def decode(data: bytes, kind: type[_Document], what: str) -> _Document:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise Damaged(what, str(error)) from None
