"""Which run comes when, and on which lane. It follows from the plan and the finished runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from patcher.sweep.plan import BASELINE, Gate, Lane, Plan, Variant
from patcher.sweep.records import Run


@dataclass(frozen=True)
class Step:
    name: str  # The run's name, which is also its folder.
    lane: Lane
    variant: Variant
    gate: Gate | None = None

    @property
    def is_baseline(self) -> bool:
        return self.variant.name == BASELINE


class Decision(NamedTuple):
    status: Literal["PASS", "FAIL", "INCONCLUSIVE", "PENDING"]
    reason: str = ""

    def ladder(self, gate: Gate) -> tuple[str, ...]:
        return {"PASS": gate.then, "PENDING": ()}.get(self.status, gate.otherwise)


def decide(gate: Gate, run: Run | None) -> Decision:
    if run is None:
        return Decision("PENDING")
    if run.failure:
        return Decision("FAIL", run.failure)
    if run.doubt:
        return Decision("INCONCLUSIVE", run.doubt)
    if not (acceptance := run.window and run.window.acceptance):
        return Decision("FAIL", "the server counted no drafts")
    reason = f"{acceptance.rate:.1%} of the drafts were accepted, and the floor is {gate.floor:.1%}"
    return Decision("PASS" if acceptance.reaches(gate.floor) else "FAIL", reason)


def opening(plan: Plan) -> list[Step]:
    """Every lane's first baseline, and then the gates."""
    steps = [_baseline(plan, lane, "first") for lane in plan.lanes]
    for number, gate in enumerate(plan.gates):
        [variant] = plan.named(gate.variant)
        lane = _lane_of(plan, variant) or plan.lanes[number % len(plan.lanes)]
        steps.append(Step(f"{lane.name}/gate={gate.name}", lane, variant, gate))
    return steps


def decisions(plan: Plan, runs: Mapping[str, Run]) -> dict[str, Decision]:
    return {s.gate.name: decide(s.gate, runs.get(s.name)) for s in opening(plan) if s.gate}


def ladders(plan: Plan, decided: Mapping[str, Decision]) -> list[Step]:
    """The runs after the gates. Each lane has its own baselines, since devices may differ."""
    if any(decision.status == "PENDING" for decision in decided.values()):
        return []
    gated = [name for gate in plan.gates for name in (gate.variant, *gate.then, *gate.otherwise)]
    chosen = [name for gate in plan.gates for name in decided[gate.name].ladder(gate)]
    variants = [v for v in plan.variants if v not in plan.named(*gated)] + plan.named(*chosen)
    shares: dict[Lane, list[Variant]] = {lane: [] for lane in plan.lanes}
    for variant in {variant.name: variant for variant in variants}.values():
        lane = _lane_of(plan, variant) or min(shares, key=lambda lane: len(shares[lane]))
        shares[lane].append(variant)
    steps = []
    for lane, share in shares.items():
        own = [Step(f"{lane.name}/{variant.name}", lane, variant) for variant in share]
        half = (len(own) + 1) // 2
        middle, last = _baseline(plan, lane, "middle"), _baseline(plan, lane, "last")
        steps += [*own[:half], middle, *own[half:], last] if own else []
    return steps


def all_steps(plan: Plan, runs: Mapping[str, Run]) -> list[Step]:
    """The sweep's steps, as far as the finished runs decide them."""
    return opening(plan) + ladders(plan, decisions(plan, runs))


def baseline_name(lane: str, when: str) -> str:
    return f"{lane}/{BASELINE}={when}"  # No variant's name has an equals sign.


def _baseline(plan: Plan, lane: Lane, when: str) -> Step:
    return Step(baseline_name(lane.name, when), lane, plan.base)


def _lane_of(plan: Plan, variant: Variant) -> Lane | None:
    return next((lane for lane in plan.lanes if lane.name == variant.lane), None)
