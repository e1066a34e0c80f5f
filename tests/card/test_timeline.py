import pytest

from benchmarks.card.estimate import estimate
from benchmarks.card.pricing import Card
from benchmarks.card.timeline import play
from benchmarks.card.trace import Operand, Operation, Step, Trace, Workload

# A view takes the host 1 ms, and a copy takes the card 1 ms for each megabyte of its tensor.
PRICES = {"view_us": 1000, "copy_gb_s": 2, "launch_us": 1e-3, "synchronise_us": 1e-3}
VIEW, WAIT = Operation("host.view"), Operation("host.synchronise")


def copy(megabytes):
    tensor = Operand((megabytes * 10**6,), (1,), 1)
    return Operation("copy", (tensor,), (tensor,))


def step(*operations):
    return Step(list(operations), list(range(len(operations))))


@pytest.mark.parametrize(
    ("operations", "milliseconds"),
    [
        ([copy(5), VIEW, VIEW, copy(1)], 6),  # The host's time is hidden.
        ([copy(1), VIEW, VIEW, VIEW, copy(1)], 4),  # The card's first copy is.
        ([copy(5), WAIT, VIEW, VIEW, copy(1)], 8),  # Neither is.
    ],
)
def test_host_and_card_overlap_until_the_host_waits(operations, milliseconds):
    timing = play(step(*operations), Card(PRICES), served=False)
    assert timing.us == pytest.approx(1000 * milliseconds, abs=1)
    assert timing.by_operation.total() == pytest.approx(timing.us)


def test_a_measured_price_is_no_longer_a_guess():
    views = step(*[VIEW] * 100)
    assert play(views, Card(), served=False).by_guess["view_us"] == pytest.approx(150)
    assert play(views, Card({"view_us": 1.5}), served=False).by_guess.total() == 0


def test_only_the_vendors_all_reduce_gains_from_ipc():
    def took(name, ipc):
        reduces = step(*[Operation(name, (Operand((2048,), (1,), 2),))] * 100)
        return play(reduces, Card(ipc=ipc), served=False).us / 100

    assert took("ixformer.all_reduce", True) < 30
    assert took("ixformer.all_reduce", False) > 227
    assert took("distributed.all_reduce", True) > 227


def test_chunks_that_were_passed_over_are_interpolated():
    def first_token(*sizes):
        trace = Trace([size and step(copy(size)) for size in sizes], [step(VIEW)])
        return estimate(trace, Workload(1), Card(PRICES)).first_token_seconds

    assert first_token(10, None, None, 40, None, 80, 5) == first_token(10, 20, 30, 40, 60, 80, 5)


def test_a_steps_tokens_are_those_of_all_sequences_and_the_accepted_drafts():
    def rate(acceptance=0, **load):
        trace = Trace([step(VIEW)], [step(VIEW)])
        figures = estimate(trace, Workload(1, **load), Card(PRICES), acceptance)
        return figures.decode_tokens_per_second

    assert rate(sequences=8) == 8 * rate()
    assert rate(0.5, drafts=2) == 1.75 * rate()
