"""What a build tells its caller as it goes. A `str` is a line of progress."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from patcher.image.reference import Reference
from patcher.launch import LaunchCheck
from patcher.patching.report import Check
from patcher.patching.summary import PatchSummary
from patcher.patching.survey import Facts
from patcher.progress import Phase


class Planned(msgspec.Struct, frozen=True):
    base: Facts
    patch: PatchSummary
    recipe_file: str
    launch: list[LaunchCheck]


class Verified(msgspec.Struct, frozen=True):
    checks: list[Check]


class LayerReport(msgspec.Struct, frozen=True):
    """What was found on the way to a layer. It is cached with the layer."""

    planned: Planned
    verified: Verified
    unservable: list[str]  # The Qwen3.5 architectures that the image has no model for.
    why_unservable: str


class CacheLookup(NamedTuple):
    hit: LayerReport | None


class Assembled(NamedTuple):
    """The image exists, and is not published yet. Only the layer builder knows its layer."""

    labels: dict[str, str] | None
    layer_bytes: int = 0
    report: LayerReport | None = None


class ImportCheck(msgspec.Struct, frozen=True):
    name: str
    status: str
    passed: int
    faults: list[dict[str, str]]
    not_checked: list[dict[str, str]]


class Imported(msgspec.Struct, frozen=True):
    """The report of `verify --import`, from a container of the new image."""

    checks: list[ImportCheck] = []
    error: dict[str, str] | None = None


class Published(NamedTuple):
    place: Reference
    digest: str


Event = str | Phase | CacheLookup | Planned | Verified | Assembled | Imported | Published
Notify = Callable[[Event], None]
