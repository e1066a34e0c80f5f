"""All that is known before a server starts: each command, the prompts, and hashes of the inputs."""

import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from patcher.argv import values_of, without
from patcher.client.endpoint import parse_endpoint
from patcher.errors import BadInput
from patcher.progress import Progress
from patcher.speculation.checkpoint import mtp_depth
from patcher.speculation.flags import SPECULATING, TOKEN_IDS, Speculation
from patcher.sweep.devices import variable_of
from patcher.sweep.hosts import Host, open_host
from patcher.sweep.loading import SHIPPED
from patcher.sweep.plan import Devices, Lane, Plan, Server, Variant, Workload, as_strings
from patcher.sweep.processes import Command
from patcher.sweep.prompts import Selection, select
from patcher.targets import ASSUMED, load_target

_NAMES, _EAGER = "--served-model-name", "--enforce-eager"
_Table = TypeVar("_Table", Server, Workload, Lane)


@dataclass(frozen=True)
class Setup:
    plan: Plan
    host: Host
    prompts: Selection
    exploratory: frozenset[str]  # Variants with more tokens than the checkpoint has MTP layers.

    def server_name(self, mark: str, lane: Lane) -> str:
        return f"patcher-{mark}-{self.plan.lanes.index(lane)}"

    def launch(self, variant: Variant, lane: Lane) -> Command:
        """The variant's command, as a user would run it."""
        return self.host.command(self._words(variant), self._environment(variant, lane), None, None)

    def command(self, variant: Variant, lane: Lane, port: int, name: str) -> Command:
        """The command for a run. The model's second name, `name`, tells our server from others."""
        words = self._words(variant)
        names = [*(values_of(words, _NAMES) or ["llm"]), name]
        words = without(words, (_NAMES, TOKEN_IDS, "--host", "--port"))
        words += [*([TOKEN_IDS] if self.plan.workload.token_ids else ()), _NAMES, *names]
        return self.host.command(words, self._environment(variant, lane), port, name)

    def _words(self, variant: Variant) -> list[str]:
        words = without(self.host.program, SPECULATING)
        for settings in (self.plan.server, variant):
            words = without(words, settings.without) + as_strings(settings.arguments)
            if settings.eager is not None:
                words = without(words, [_EAGER]) + [_EAGER] * settings.eager
        model = _drafter(self.plan, variant)
        path = model and self.host.path(model)
        return words + self.host.syntax.flags(
            Speculation(variant.method, variant.depth, path, variant.options)
        )

    def _environment(self, variant: Variant, lane: Lane) -> dict[str, str]:
        given = self.plan.server.environment | variant.environment
        if lane.devices:  # Number the devices as the vendor's tool does.
            given["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"
            given[variable_of(self.plan, self.host.target)] = ",".join(map(str, lane.devices))
        return {name: str(value) for name, value in given.items()}

    def inputs(self) -> dict[str, str]:
        plan = self.plan
        essence = replace(
            plan,
            server=_reset(plan.server, "start_timeout", "stop_timeout"),
            workload=_reset(plan.workload, "prompts", "timeout", "near_tie"),
            lanes=tuple(_reset(lane, "port", "lock", "delay") for lane in plan.lanes),
            devices=Devices(),
        )
        parts = {
            "plan": msgspec.to_builtins(essence),
            "prompts": dataclasses.asdict(self.prompts),
            "vllm": self.host.identity,
            "models": [_listing(Path(model)) for model in _models(self.plan)],
        }
        return {
            name: hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()
            for name, part in parts.items()
        }


def set_up(plan: Plan, progress: Progress) -> Setup:
    """Whatever would fail hours into a sweep and can be known now, fails now."""
    load_target(plan.server.target or ASSUMED)
    for lane in plan.lanes:
        try:
            parse_endpoint(lane.front or "localhost", None)
        except BadInput as error:
            raise BadInput(f"Lane {lane.name}: `front` is not a URL", error.hint) from None
    for model in _models(plan):
        is_a_path = model.startswith(("/", ".", "~")) and not plan.server.image
        if (is_a_path or plan.server.rehearse) and not os.path.exists(model):
            raise BadInput(f"There is no model {model}")
    prompts = select(
        Path(plan.workload.prompts or SHIPPED / "prompts.txt"), plan.workload, progress
    )
    setup = Setup(plan, open_host(plan.server, _models(plan), progress), prompts, frozenset())
    for variant in (plan.base, *plan.variants):
        command = str(setup.launch(variant, plan.lanes[0]))
        try:
            command.encode()  # run.json must be able to hold the command.
        except UnicodeEncodeError:
            raise BadInput(f"The command of {variant.name!r} is not UTF-8: {command}") from None
    deep = (v.name for v in plan.variants if v.method == "mtp" and v.depth > _head_depth(plan, v))
    return dataclasses.replace(setup, exploratory=frozenset(deep))


def _reset(table: _Table, *keys: str) -> _Table:
    """Reset keys that no result depends on, so that they may change before a sweep is resumed."""
    defaults = type(table)()
    return replace(table, **{key: getattr(defaults, key) for key in keys})


def _drafter(plan: Plan, variant: Variant) -> str | None:
    if variant.method != "draft":
        return variant.model
    if model := variant.model or plan.server.draft_model:
        return model
    raise BadInput(
        f"The variant {variant.name!r} needs a draft model", "Give --draft-model DIR, or `model`."
    )


def _models(plan: Plan) -> list[str]:
    models = (plan.server.model, *(_drafter(plan, variant) for variant in plan.variants))
    return list(dict.fromkeys(filter(None, models)))


def _head_depth(plan: Plan, variant: Variant) -> int:
    """The checkpoint's MTP layers. One that isn't local is taken to have one, as most do."""
    model = variant.model or plan.server.model
    if model is None and plan.server.rehearse:
        raise BadInput("The checkpoint has no MTP: it is the rehearsal's own", "Give --model DIR.")
    return mtp_depth(Path(model)) if model and os.path.isdir(model) else 1


def _listing(folder: Path) -> list[tuple[str, int, int]]:
    """The name, size and time of a model's files. Weights are too large to hash at each start."""
    files = sorted(p for p in folder.glob("[!.]*") if p.is_file()) if folder.is_dir() else []
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
