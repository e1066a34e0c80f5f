"""What a server's counters say of the time between two snapshots of /metrics."""

from dataclasses import dataclass
from fractions import Fraction

import msgspec

FOREIGN_LIMIT = Fraction(2, 100)

_HUGE = 1e100  # Larger samples are dropped, so that no sum overflows.
_ROUNDS = "vllm:spec_decode_num_drafts_total"
_DRAFTED = "vllm:spec_decode_num_draft_tokens_total"
_ACCEPTED = "vllm:spec_decode_num_accepted_tokens_total"
_BY_POSITION = "vllm:spec_decode_num_accepted_tokens_per_pos_total"
# vLLM's V0 engine adds its running totals to the counters above again and again, so there
# only these two gauges mean anything. They cover the server's whole life.
_V0_RATE = "vllm:spec_decode_draft_acceptance_rate"
_V0_EFFICIENCY = "vllm:spec_decode_efficiency"
# The first counter misses requests that never finished. In V0, the second misses drafts.
_GENERATED = ("vllm:request_generation_tokens_sum", "vllm:generation_tokens_total")

Series = tuple[str, frozenset[tuple[str, str]]]


@dataclass(frozen=True)
class Snapshot:
    text: str
    values: dict[Series, float]

    @classmethod
    def parse(cls, text: str) -> "Snapshot":
        """Raises ValueError unless the text is in Prometheus' format."""
        from prometheus_client.parser import text_string_to_metric_families

        # Without the TYPE comments, the parser leaves the metrics' names as they are.
        lines = (line for line in map(str.strip, text.splitlines()) if not line.startswith("#"))
        try:
            values = {
                (sample.name, frozenset(sample.labels.items())): float(sample.value)
                for family in text_string_to_metric_families("\n".join(lines))
                for sample in family.samples
            }
        except (IndexError, OverflowError) as error:
            raise ValueError(str(error)) from None
        return cls(text, {key: value for key, value in values.items() if abs(value) < _HUGE})

    def each(self, name: str) -> list[float]:
        return [value for (found, _), value in self.values.items() if found == name]

    def total(self, name: str, **labels: str) -> int:
        """A metric's sum over all engines and models."""
        wanted = set(labels.items())
        matches = (v for (found, has), v in self.values.items() if found == name and wanted <= has)
        return round(sum(matches))

    @property
    def is_vllm(self) -> bool:
        return any(name.startswith("vllm:") for name, _ in self.values)

    @property
    def is_v0_engine(self) -> bool:
        return bool(self.each("vllm:num_requests_swapped"))  # The V1 engine never swaps.

    @property
    def counts_rounds(self) -> bool:
        return bool(self.each(_ROUNDS))

    @property
    def shows_speculation(self) -> bool:
        return self.counts_rounds or bool(self.each(_V0_RATE))

    @property
    def hits(self) -> int:
        """Prompt tokens that came from the prefix cache."""
        return self.total("vllm:prefix_cache_hits_total")

    @property
    def positions(self) -> int:
        """How many tokens the server drafts in a round; 0 if it doesn't say."""
        return len({dict(has).get("position") for name, has in self.values if name == _BY_POSITION})


class Acceptance(msgspec.Struct, frozen=True):
    """How many drafts were accepted. The V0 engine's gauges give no counts and no positions."""

    rate: float  # Accepted tokens over drafted ones.
    accepted_per_round: float | None
    rounds: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    accepted_at: tuple[int, ...] = ()

    @property
    def per_position(self) -> list[float]:
        return [count / self.rounds for count in self.accepted_at] if self.rounds else []

    def reaches(self, floor: float) -> bool:
        """Whether the rate is at least `floor`, compared as decimals: 3 of 10 reaches 0.3."""
        is_counted = self.drafted and self.accepted is not None
        rate = Fraction(self.accepted or 0, self.drafted or 1) if is_counted else exact(self.rate)
        return rate >= exact(floor)


class MetricsDelta(msgspec.Struct, frozen=True):
    """The difference of two snapshots."""

    own_tokens: int
    server_tokens: int | None
    acceptance: Acceptance | None  # None: nothing was drafted.
    doubt: str = ""  # Why the figures can't be trusted.


def exact(number: float) -> Fraction:
    """The decimal that was written, and not the binary fraction nearest to it."""
    return Fraction(repr(number))


def between(
    before: Snapshot, after: Snapshot, own_tokens: int, depth: int | None = None
) -> MetricsDelta:
    """The change between snapshots. Only V0's gauges need `depth`, the drafts in a round."""
    if reset := _first_reset(before, after):
        return MetricsDelta(own_tokens, None, None, f"a counter was reset ({reset})")
    growth = [after.total(name) - before.total(name) for name in _GENERATED if after.each(name)]
    served = max(growth, default=None)
    acceptance = _counted(before, after) if after.counts_rounds else _gauged(after, depth)
    return MetricsDelta(own_tokens, served, acceptance, _doubt_traffic(own_tokens, served))


def _first_reset(before: Snapshot, after: Snapshot) -> str | None:
    """The first sign that the server restarted: a counter that fell, or a new start time."""
    for series, old in before.values.items():
        name, new = series[0], after.values.get(series)
        is_ours = name.startswith("vllm:")
        if is_ours and name.endswith(("_total", "_sum", "_count")) and (new or 0) < old:
            return f"{name} fell from {old:.0f} to {new or 0:.0f}"
        is_start_time = name == "process_start_time_seconds" or (is_ours and "_created" in name)
        if is_start_time and new not in (None, old):
            return f"{name} changed"
    return None


def _doubt_traffic(own: int, served: int | None) -> str:
    if served is None:
        return "the server doesn't count its tokens, so foreign traffic can't be ruled out"
    if served - own > FOREIGN_LIMIT * served:
        return f"{1 - own / served:.1%} of the server's {served} tokens were foreign traffic"
    if own - served > FOREIGN_LIMIT * own:
        return f"the server counted only {served} of our {own} tokens"
    return ""


def _counted(before: Snapshot, after: Snapshot) -> Acceptance | None:
    def grown(name: str, **labels: str) -> int:
        return after.total(name, **labels) - before.total(name, **labels)

    rounds, drafted, accepted = map(grown, (_ROUNDS, _DRAFTED, _ACCEPTED))
    if not (rounds and drafted):
        return None
    by_position = tuple(grown(_BY_POSITION, position=str(n)) for n in range(after.positions))
    return Acceptance(accepted / drafted, accepted / rounds, rounds, drafted, accepted, by_position)


def _gauged(snapshot: Snapshot, depth: int | None) -> Acceptance | None:
    rates, efficiencies = snapshot.each(_V0_RATE), snapshot.each(_V0_EFFICIENCY)
    if not rates or not snapshot.total(_DRAFTED):
        return None
    # Efficiency is the emitted tokens over the most that could have been: depth + 1 a round.
    per_round = max(max(efficiencies) * (depth + 1) - 1, 0) if depth and efficiencies else None
    return Acceptance(max(rates), per_round)
