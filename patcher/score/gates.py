"""The two gates. They compare fractions, so that a value exactly on a threshold passes."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Literal, NamedTuple

from patcher.score.tally import Tally
from patcher.speculation.metrics import MetricsDelta, exact

Status = Literal["PASS", "FAIL", "INCONCLUSIVE", "INFORMATION"]
_WORST_FIRST: tuple[Status, ...] = ("FAIL", "INCONCLUSIVE", "PASS")
_NO_ROUNDS = "the trace has no round"


class Gate(NamedTuple):
    name: str
    status: Status
    reason: str


def tripwire(tally: Tally, live: MetricsDelta) -> Gate:
    """At the first position, each of the two rates must be at least half of the other."""
    acceptance = live.acceptance
    if live.doubt or not acceptance:
        return Gate("tripwire", "INCONCLUSIVE", live.doubt or "the server drafted nothing")
    if not (acceptance.rounds and acceptance.accepted_at):
        return Gate("tripwire", "INCONCLUSIVE", "the server's metrics have no positions")
    if not tally.total.rounds:
        return Gate("tripwire", "INCONCLUSIVE", _NO_ROUNDS)
    offline, online = tally.first_position, Fraction(acceptance.accepted_at[0], acceptance.rounds)
    rates = f"position 0: {float(offline):.4f} offline, {float(online):.4f} live"
    if 2 * offline < online:
        return Gate("tripwire", "FAIL", f"{rates}. Suspect the trace or the drafter")
    if 2 * online < offline:
        return Gate("tripwire", "FAIL", f"{rates}. Suspect the server or its image")
    return Gate("tripwire", "PASS", rates)


def fixed_reference(tally: Tally, expected: float, tolerance: float) -> Gate:
    if not tally.total.rounds:
        return Gate("fixed", "INCONCLUSIVE", _NO_ROUNDS)
    found = tally.accepted_per_round
    holds = abs(found - exact(expected)) <= exact(tolerance)
    reason = f"expected {expected:g} within {tolerance:g}, found {float(found):.4f}"
    return Gate("fixed", "PASS" if holds else "FAIL", reason)


def overall(gates: Sequence[Gate]) -> Status:
    found = {gate.status for gate in gates}
    return next((status for status in _WORST_FIRST if status in found), "INFORMATION")
