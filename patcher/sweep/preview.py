"""The commands that a sweep would run, whichever way its gates go."""

from collections.abc import Mapping

from patcher.client.wire import Json
from patcher.sweep.records import Run
from patcher.sweep.running import front_command
from patcher.sweep.schedule import Decision, Step, ladders, opening
from patcher.sweep.setup import Setup

_ANY_PORT = 8000


def preview(setup: Setup, runs: Mapping[str, Run]) -> list[Json]:
    plan = setup.plan
    ways: dict[str, Decision] = {"if the gates pass": Decision("PASS")}
    ways = ways | {"if the gates fail": Decision("FAIL")} if plan.gates else {"": Decision("PASS")}
    steps = [("", step) for step in opening(plan)]
    for when, decision in ways.items():
        decided = {gate.name: decision for gate in plan.gates}
        steps += ((when, step) for step in ladders(plan, decided))
    return [_describe(setup, step, when, step.name in runs) for when, step in steps]


def _describe(setup: Setup, step: Step, when: str, is_done: bool) -> Json:
    lane, variant = step.lane, step.variant
    port = lane.port or _ANY_PORT
    commands = [setup.command(variant, lane, port, setup.server_name("ID", lane))]
    commands += [front_command(lane, port)] if lane.front_command else []
    notes = {
        when: when,
        "lossy": variant.is_lossy and not step.is_baseline,
        "exploratory": variant.name in setup.exploratory,
        "on any free port": not lane.port,
        "done already": is_done,
    }
    return {
        "run": step.name,
        "notes": [note for note, holds in notes.items() if holds],
        "commands": list(map(str, commands)),
    }
