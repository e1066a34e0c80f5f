"""From a trace and a card's prices to the figures that a user of the server would see."""

from collections import Counter

import numpy as np
from msgspec import Struct

from .pricing import Card
from .timeline import Timing, play
from .trace import Trace, Workload


class Share(Struct):
    what: str
    milliseconds: float
    share: float


class Phase(Struct):
    """One decode step, or all the steps until the first token."""

    milliseconds: float
    launches: int
    synchronisations: int
    collectives: int
    largest_costs: list[Share]
    largest_functions: list[Share]
    guessed_share: float
    guesses: list[Share]


class Estimate(Struct):
    decode_tokens_per_second: float  # Of all the sequences together.
    first_token_seconds: float  # Of one request alone.
    decode: Phase
    prefill: Phase


def estimate(
    trace: Trace, workload: Workload, card: Card, acceptance: float = 0, top: int = 10
) -> Estimate:
    decode, prefill = Timing(), Timing()
    for step in trace.decode:
        decode.add(play(step, card), 1 / len(trace.decode))
    recorded = {place: step for place, step in enumerate(trace.prefill) if step}
    places = list(recorded)
    for place, step in recorded.items():
        # A chunk that was passed over lies on the line between its recorded neighbours.
        parts = np.interp(range(len(trace.prefill)), places, np.equal(places, place))
        prefill.add(play(step, card), float(parts.sum()))
    tokens = workload.sequences * tokens_a_step(workload.drafts, acceptance)
    return Estimate(
        decode_tokens_per_second=round(tokens / decode.us * 1e6, 2),
        first_token_seconds=round(prefill.us / 1e6, 3),
        decode=_phase(decode, top),
        prefill=_phase(prefill, top),
    )


def tokens_a_step(drafts: int, acceptance: float) -> float:
    """A draft counts only if all before it were accepted."""
    return sum(acceptance**accepted for accepted in range(drafts + 1))


def _phase(timing: Timing, top: int) -> Phase:
    def shares(times: Counter[str], most: int | None = None) -> list[Share]:
        largest = times.most_common(most)
        return [Share(what, round(us / 1e3, 3), round(us / timing.us, 4)) for what, us in largest]

    return Phase(
        milliseconds=round(timing.us / 1e3, 3),
        launches=round(timing.counts["launches"]),
        synchronisations=round(timing.counts["synchronisations"]),
        collectives=round(timing.counts["collectives"]),
        largest_costs=shares(timing.by_operation, top),
        largest_functions=shares(timing.by_site, top),
        guessed_share=round(timing.by_guess.total() / timing.us, 4),
        guesses=shares(timing.by_guess),
    )
