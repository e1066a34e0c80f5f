"""What a plan may say. docs/sweep.md explains each key."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from patcher.argv import values_of
from patcher.client.wire import Json
from patcher.speculation.agreement import NEAR_TIE
from patcher.speculation.flags import SPECULATING, Method

BASELINE = "baseline"

Text = Annotated[str, Meta(pattern=r"^[^\x00]+\Z")]
Words = tuple[Annotated[str, Meta(pattern=r"^[^\x00]*\Z")] | int | float, ...]
Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z")]
Environment = dict[Variable, Annotated[str, Meta(pattern=r"^[^\x00]*\Z")] | int | float]
Count = Annotated[int, Meta(ge=1, le=1_000_000)]
Depth = Annotated[int, Meta(ge=1, le=256)]
Seconds = Annotated[float, Meta(ge=0, le=1e6)]

_OURS = ("--host", "--port", *SPECULATING)
_MAY_CHANGE_OUTPUT = re.compile(
    "typical.acceptance|posterior|relax|lenien|synthetic|--quantization|dtype", re.I
)


def as_strings(words: Words) -> list[str]:
    return list(map(str, words))


def _require_unique(what: str, values: Iterable[object]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ValueError(f"{count} {what} {value!r}")


def _require_plain(name: str) -> None:
    """Refuse a name that can't be a folder's."""
    if not re.fullmatch(r"\w[\w.+-]{0,49}", name):
        raise ValueError("`name` takes up to 50 letters, digits and _ . + -, and no spaces")


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Defaults stay out of a plan's hash, so that a key that is added later doesn't change it."""


class Settings(_Table, frozen=True):
    """How a server is started."""

    arguments: Words = ()
    environment: Environment = {}
    without: tuple[Annotated[str, Meta(pattern="^-")], ...] = ()
    eager: bool | None = None

    def __post_init__(self) -> None:
        for flag in _OURS:
            if values_of(as_strings(self.arguments), flag) is not None:
                raise ValueError(f"`arguments` can't hold {flag}: the lane or the variant sets it")


class Server(Settings, frozen=True):
    model: Text | None = None
    draft_model: Text | None = None
    command: Words = ()
    image: Text | None = None
    volumes: tuple[Text, ...] = ()
    rehearse: Text | None = None  # A root.
    python: Text | None = None
    target: Text | None = None
    start_timeout: Seconds = 1800
    stop_timeout: Seconds = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rehearse and (self.image or self.command):
            raise ValueError("`rehearse` goes with neither `image` nor `command`")
        if (self.volumes and not self.image) or (self.python and not self.rehearse):
            raise ValueError("`volumes` goes with `image`, and `python` with `rehearse`")


class Variant(Settings, frozen=True, kw_only=True):
    name: str
    method: Method = "none"
    tokens: Depth | Annotated[tuple[Depth, ...], Meta(min_length=1)] | None = None
    model: Text | None = None
    options: Json = {}
    lossy: bool = False
    lane: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_plain(self.name)
        if self.method == "none" and (self.tokens or self.model or self.options):
            raise ValueError("`tokens`, `model` and `options` need a `method`")
        if self.method != "none" and self.tokens is None:
            raise ValueError(f"the method {self.method!r} needs `tokens`")
        if self.method == "ngram" and self.model:
            raise ValueError("the method 'ngram' takes no `model`")

    @property
    def depth(self) -> int:
        return self.tokens if isinstance(self.tokens, int) else 0

    @property
    def is_lossy(self) -> bool:
        extras = json.dumps([self.arguments, self.environment, self.options])
        return self.lossy or bool(_MAY_CHANGE_OUTPUT.search(extras))

    def each(self) -> list["Variant"]:
        """A variant for each of this one's token counts."""
        if not isinstance(self.tokens, tuple):
            return [self]
        return [replace(self, name=f"{self.name}-{count}", tokens=count) for count in self.tokens]


class Gate(_Table, frozen=True):
    name: str
    variant: str
    floor: Annotated[float, Meta(ge=0, le=1)]
    then: tuple[str, ...]
    otherwise: tuple[str, ...] = ()
    count: Count = 8

    def __post_init__(self) -> None:
        _require_plain(self.name)


class Lane(_Table, frozen=True):
    name: str = "main"
    devices: tuple[Annotated[int, Meta(ge=0)], ...] = ()  # None listed: all that are visible.
    port: Annotated[int, Meta(ge=0, le=65535)] = 0  # 0: any that is free.
    lock: Text | None = None
    delay: Seconds = 0
    front: Text | None = None
    front_command: Words = ()

    def __post_init__(self) -> None:
        _require_plain(self.name)
        if self.front_command and not self.front:
            raise ValueError("`front_command` needs `front`, the URL at which it answers")
        if self.front and not (self.port or self.front_command):
            raise ValueError("`front` needs a `port`, at which the service finds the server")


class Devices(_Table, frozen=True):
    command: Words = ()  # By default, the target's tool or nvidia-smi.
    variable: Variable | None = None  # By default, the target's.
    idle_mib: Annotated[int, Meta(ge=0)] = 1024
    release_timeout: Seconds = 120


class Workload(_Table, frozen=True):
    prompts: Text | None = None
    count: Count = 32
    seed: int = 0
    warmup: Annotated[int, Meta(ge=0, le=1000)] = 2
    concurrency: Annotated[int, Meta(ge=1, le=4096)] = 1
    max_tokens: Count = 256
    request: Json = {}
    images: bool = True
    token_ids: bool = True
    near_tie: Annotated[float, Meta(ge=0)] = NEAR_TIE
    timeout: Annotated[float, Meta(gt=0, le=1e6)] = 900

    def __post_init__(self) -> None:
        if taken := {"messages", "stream", "stream_options", "n"} & set(self.request):
            raise ValueError(f"`request` can't hold `{min(taken)}`")

    @property
    def is_greedy(self) -> bool:
        return not self.request.get("temperature")


class Plan(_Table, frozen=True):
    format: Literal[1]
    groups: Annotated[tuple[Variant, ...], Meta(min_length=1)] = msgspec.field(name="variant")
    server: Server = Server()
    baseline: Settings = Settings()
    workload: Workload = Workload()
    devices: Devices = Devices()
    gates: tuple[Gate, ...] = msgspec.field(name="gate", default=())
    lanes: Annotated[tuple[Lane, ...], Meta(min_length=1)] = msgspec.field(
        name="lane", default=(Lane(),)
    )

    def __post_init__(self) -> None:
        groups = [group.name for group in self.groups if isinstance(group.tokens, tuple)]
        names = [BASELINE, *groups, *(variant.name for variant in self.variants)]
        _require_unique("variants have the name", names)
        _require_unique("gates have the name", (gate.name for gate in self.gates))
        _require_unique("lanes have the name", (lane.name for lane in self.lanes))
        _require_unique("lanes have the port", (lane.port for lane in self.lanes if lane.port))
        _require_unique("lanes have the front", (lane.front for lane in self.lanes if lane.front))
        _require_unique("lanes have the device", (n for lane in self.lanes for n in lane.devices))
        if self.lanes[1:] and not all(lane.devices for lane in self.lanes):
            raise ValueError("lanes that run side by side need `devices`")
        for variant in self.groups:
            if variant.lane not in (None, *(lane.name for lane in self.lanes)):
                raise ValueError(f"the variant {variant.name!r} names no lane: {variant.lane!r}")
        for gate in self.gates:
            self.named(*gate.then, *gate.otherwise)
            if [variant.depth > 0 for variant in self.named(gate.variant)] != [True]:
                raise ValueError(f"the gate {gate.name!r} needs one `variant` that speculates")

    @property
    def variants(self) -> list[Variant]:
        return [variant for group in self.groups for variant in group.each()]

    @property
    def base(self) -> Variant:
        return Variant(name=BASELINE, **msgspec.structs.asdict(self.baseline))

    def named(self, *names: str) -> list[Variant]:
        """The variants of these names. A name without its token count means all the counts."""
        known = {variant.name: [variant] for variant in self.variants}
        known |= {group.name: group.each() for group in self.groups}
        if unknown := [name for name in names if name not in known]:
            raise ValueError(f"there is no variant {unknown[0]!r}, only {', '.join(known)}")
        return [variant for name in names for variant in known[name]]


TABLES = (Plan, Server, Variant, Gate, Lane, Devices, Workload)
