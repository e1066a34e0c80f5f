"""Play a step on two clocks. The host runs ahead of the card, until it must wait for it."""

from collections import Counter
from dataclasses import dataclass, field

from . import sheet
from .pricing import Card, Cost
from .trace import Operation, Step
from .work import Work

IDLE = "card idle, waiting for the host"


@dataclass
class Timing:
    """Sums over steps. Each of `by_operation` and `by_site` adds up to `us`."""

    us: float = 0
    counts: Counter[str] = field(default_factory=Counter)
    by_operation: Counter[str] = field(default_factory=Counter)
    by_site: Counter[str] = field(default_factory=Counter)
    by_guess: Counter[str] = field(default_factory=Counter)

    def add(self, other: "Timing", weight: float) -> None:
        self.us += weight * other.us
        for name in ("counts", "by_operation", "by_site", "by_guess"):
            getattr(self, name).update({k: weight * v for k, v in getattr(other, name).items()})


def play(step: Step, card: Card, *, served: bool = True) -> Timing:
    """If not `served`, the operations are a benchmark's tight loop, with no engine around it."""
    delay = served * sheet.SERVED_LAUNCH_US
    engine = Work(served * sheet.ENGINE_STEP_US, "the engine's step", is_guess=True)
    waking = Work(card.prices.synchronise_us, "synchronise_us")
    costs = [card.cost(operation).delayed(delay) for operation in step.operations]
    timing = Timing(_elapsed([costs[index] for index in step.order], waking.us))

    on_host: Counter[Work] = Counter()
    for index, times in Counter(step.order).items():
        operation, cost = step.operations[index], costs[index]
        timing.counts.update(
            launches=times * cost.launches,
            synchronisations=times * cost.waits,
            collectives=times * cost.is_collective,
        )
        on_host.update({cost.host: times, waking: times * cost.waits})
        if cost.card.us:
            timing.by_operation.update({_describe(operation): times * cost.card.us})
            timing.by_site.update({operation.site: times * cost.card.us})
            if card.is_guess(cost.card):
                timing.by_guess.update({cost.card.price: times * cost.card.us})

    # The host's prices share the blame for the card's idle time as they share the host's own.
    idle = timing.us - timing.by_site.total()
    busy = sum(work.us * times for work, times in on_host.items())
    for work, times in on_host.items():
        if card.is_guess(work) and times:
            timing.by_guess.update({work.price: idle * work.us * times / busy})

    timing.us += engine.us
    timing.by_guess.update({engine.price: engine.us})
    for times_by_name in (timing.by_operation, timing.by_site):
        times_by_name.update({IDLE: idle + engine.us})
    return timing


def _elapsed(costs: list[Cost], waking_us: float) -> float:
    issued = done = 0.0  # When the host has issued, and the card has done, everything so far.
    for cost in costs:
        issued += cost.host.us
        if cost.card.us:
            done = max(done, issued) + cost.card.us
        if cost.waits:
            issued = max(issued, done) + waking_us
    return max(issued, done)


def _describe(operation: Operation) -> str:
    return f"{operation.name} in {operation.site}" if operation.site else operation.name
