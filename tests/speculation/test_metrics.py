import pytest

from patcher.speculation.metrics import Snapshot, between
from tests.speculation.snapshots import page


def window(before, after, own, depth=None):
    return between(Snapshot.parse(before), Snapshot.parse(after), own, depth)


def test_acceptance_is_the_difference_of_two_snapshots():
    found = window(page(50, 20, (15, 5)), page(250, 120, (95, 25)), 200)
    assert not found.doubt
    assert (found.acceptance.rate, found.acceptance.accepted_per_round) == (0.5, 1.0)
    assert found.acceptance.per_position == [0.8, 0.2]


def test_engines_are_added_up():
    second = page(100, 50, (10,)).replace('engine="0"', 'engine="1"')
    found = window(page(), page(100, 50, (40,)) + second, 200)
    assert (found.acceptance.rounds, found.acceptance.per_position) == (100, [0.5])


@pytest.mark.parametrize(
    ("accepted", "floor", "reaches"), [(70, 0.7, True), (69, 0.7, False), (7, 0.07, True)]
)
def test_a_rate_exactly_on_the_floor_reaches_it(accepted, floor, reaches):
    assert window(page(), page(9, 100, (accepted,)), 9).acceptance.reaches(floor) == reaches


@pytest.mark.parametrize(
    ("after", "own", "doubt"),
    [
        (page(1100, 600, (500,)), 980, ""),
        (page(1100, 600, (500,)), 979, "2.1% of the server's 1000 tokens were foreign"),
        (page(1100, 600, (500,)), 1100, "counted only 1000 of our 1100"),
        (page(1100, 40, (30,)), 1000, "reset (vllm:spec_decode_num_drafts_total fell from 50"),
        (page(1100), 1000, "reset"),
        (page(1100, 600, (500,), born=2.0), 1000, "reset (process_start_time_seconds changed"),
    ],
)
def test_a_reset_or_foreign_traffic_is_doubted(after, own, doubt):
    found = window(page(100, 50, (40,)), after, own).doubt
    assert doubt in found
    assert bool(found) == bool(doubt)


def test_the_old_engine_is_read_from_its_gauges_since_its_counters_overcount():
    after = page(100) + (
        "vllm:spec_decode_draft_acceptance_rate 0.4\nvllm:spec_decode_efficiency 0.5\n"
        "vllm:spec_decode_num_draft_tokens_total 900\n"
        "vllm:spec_decode_num_accepted_tokens_total 100\n"
    )
    found = window(page(), after, 100, depth=3).acceptance
    assert (found.rate, found.accepted_per_round, found.per_position) == (0.4, 1.0, [])
    assert found.reaches(0.4)
    assert window(page(), after.replace("0.4", "NaN"), 100).acceptance is None
