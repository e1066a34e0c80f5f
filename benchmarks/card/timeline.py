"""Play a step on two clocks. The host runs ahead of the card, until it must wait for it."""

from collections import Counter
from dataclasses import dataclass, field

from . import sheet
from .pricing import Card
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
    python, engine = (sheet.PYTHON_US, sheet.ENGINE_STEP_US) if served else (0, 0)
    waking = Work(card.prices.synchronise_us, "synchronise_us")
    costs = [card.cost(operation) for operation in step.operations]
    host = done = 0.0  # When the host has issued, and the card finished, everything so far.
    for index in step.order:
        cost = costs[index]
        host += cost.host.us + python * cost.launches
        if cost.card.us:
            done = max(done, host) + cost.card.us
        if cost.waits:
            host = max(host, done) + waking.us

    timing = Timing(max(host, done) + engine)
    on_host: Counter[Work] = Counter()
    for index, times in Counter(step.order).items():
        operation, cost = step.operations[index], costs[index]
        timing.counts.update(
            launches=times * cost.launches,
            synchronisations=times * cost.waits,
            collectives=times * cost.is_collective,
        )
        on_host.update({cost.host: times, waking: times * cost.waits})
        if us := times * cost.card.us:
            timing.by_operation.update({_describe(operation): us})
            timing.by_site.update({operation.site: us})
            timing.by_guess.update({cost.card.price: us} if card.is_guess(cost.card) else {})

    idle = timing.us - timing.by_site.total()
    timing.by_operation.update({IDLE: idle})
    timing.by_site.update({IDLE: idle})
    # The host's prices share the blame for that time as they share the host's own.
    busy = sum(work.us * times for work, times in on_host.items())
    busy += engine + python * timing.counts["launches"]
    for work, times in on_host.items():
        if card.is_guess(work) and times:
            timing.by_guess.update({work.price: idle * work.us * times / busy})
    return timing


def _describe(operation: Operation) -> str:
    return f"{operation.name} in {operation.site}" if operation.site else operation.name
