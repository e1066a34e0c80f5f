"""The evidence that an image carries outside its filesystem."""

from dataclasses import dataclass

from patcher import __version__
from patcher.patching.receipt import Receipt

BASE_NAME = "org.opencontainers.image.base.name"
BASE_DIGEST = "org.opencontainers.image.base.digest"
BASE_LAYERS = "vllm-patcher.base.layers"
OVERLAYS = "vllm-patcher.overlays"
VERSION = "vllm-patcher.version"
RESERVED = ("vllm-patcher.", "org.opencontainers.image.base.")


@dataclass(frozen=True)
class BaseLabels:
    name: str = ""  # Never a path of the machine that builds.
    digest: str = ""
    layers: int | None = None


def provenance(base: BaseLabels, overlays: str) -> dict[str, str]:
    """Our labels. An unknown one is set empty, or the base's own would show in its place."""
    return {
        BASE_NAME: base.name.partition("@")[0],
        BASE_DIGEST: base.digest,
        BASE_LAYERS: "" if base.layers is None else str(base.layers),
        OVERLAYS: overlays,
        VERSION: __version__,
    }


def applied(receipt: Receipt) -> str:
    return ",".join(sorted(receipt.applied))
