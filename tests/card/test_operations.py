"""Small programs go through the recorder, and their steps are priced."""

from collections import Counter

import pytest

from benchmarks.card.pricing import Card
from benchmarks.card.timeline import play
from benchmarks.card.trace import Step
from tests.card.programs import record_programs
from tests.card.published import MISSED, OPERATIONS

ISSUED = {
    "h(4, 8).view(32)[:5].T": {},
    "h(4, 8).contiguous().half()": {},
    "h(4, 8).T.reshape(32)": {"clone": 1},
    "F.linear(h(2, 4, 8), h(6, 8))": {"mm": 1},
    "torch._C._nn.linear(h(4, 8), h(6, 8), out=h(4, 6))": {"mm": 1},
    "torch.matmul(h(4, 8), h(8, 6), out=h(4, 6))": {"mm": 1},
    "torch.softmax(h(4, 8), 1, out=h(4, 8))": {"_softmax": 1},
    "ix.rms_norm(h(4, 8), h(8), h(4, 8), 1e-6)": {"ixformer.rms_norm": 1},
    "ix.linear(h(1, 8), h(6, 8), output=h(1, 6))": {"ixformer.linear": 1},
    "torch.ones(4, 8) @ torch.ones(8, 6)": {},  # On the host.
    "h(4)[[1, 2]]": {"host.upload": 1, "index": 1},
}
SYNCHRONISATIONS = {
    "h(4).sum()": 0,
    "h(4).sum().item()": 1,
    "h(4).cpu()": 1,
    "h(4)[h(4) > 0]": 1,
    "torch.ones(4).cuda()": 1,
    "torch.ones(4).cuda(non_blocking=True)": 0,
    "torch.cuda.synchronize()": 1,
}
VALUES = {
    "(torch.tensor([3, 9, 4], device='cuda') + 1).max().item()": 10,
    "torch.arange(6, device='cuda').view(2, 3).T[1].tolist()": [1, 4],
    "[(x := i(4))[2:].fill_(7), x.tolist()][1]": [0, 0, 7, 7],
    "torch.cat([f(1), torch.tensor([5]).cuda().float()]).tolist()": [0, 5],
    "torch.tensor([2, 0, 2]).cuda().bincount().tolist()": [1, 0, 2],
    "bool(h(8192, 2048).isfinite().all())": True,
    "h(2).isfinite().tolist()": [True, True],
    "bool(h(8192, 2048).isnan().any())": False,
}
# Each pair must cost the same.
ALIKE = [
    ("h(256, 64, 2048)[i(8)]", "h(256, 64, 2048).view(torch.int64)[i(8)]"),
    ("h(8, 2048) @ h(2048, 4096)", "torch.bmm(h(1, 8, 2048), h(1, 2048, 4096))"),
    ("h(512, 2048) @ h(2048, 512)", "torch.addmm(h(1), h(512, 2048), h(2048, 512), beta=0)"),
    ("h(4096, 2048) * h(4096, 2048)", "torch.mul(h(4096, 2048), h(4096, 2048), out=h(4096, 2048))"),
]
# The first must cost clearly less.
CHEAPER = [
    ("h(4, 2048) @ h(2048, 2048)", "h(3, 2048) @ h(2048, 2048)"),
    ("ix.linear(h(1, 2048), h(258, 2048))", "ix.linear(h(1, 2048), h(257, 2048))"),
    ("h(2048, 2048).clone()", "h(2048, 2048).T.contiguous()"),
    ("torch.bmm(h(32, 4, 4096), h(32, 4096, 256))", "h(4, 131072) @ h(131072, 256)"),
    (
        "f(999, 64, 64).baddbmm_(f(999, 64, 8), f(999, 8, 64))",
        "f(999, 64, 64).baddbmm(f(999, 64, 8), f(999, 8, 64))",
    ),
]
ROUTES = "h(8192, 256).topk(8).indices.tolist()"
UNKNOWN = "h(64, 64).var(1)"


@pytest.fixture(scope="module")
def recorded(roots):
    pairs = [program for pair in ALIKE + CHEAPER for program in pair]
    programs = {*OPERATIONS, *ISSUED, *SYNCHRONISATIONS, *VALUES, *pairs, ROUTES, UNKNOWN}
    return record_programs(roots(), sorted(programs))


@pytest.fixture
def looped(recorded):
    """The timing of 1,000 turns of a program, in a tight loop."""

    def timing(program):
        step, _ = recorded[program]
        return play(Step(step.operations, step.order * 1000), Card(), served=False)

    return timing


@pytest.mark.parametrize("program", OPERATIONS)
def test_an_operation_is_priced_within_a_quarter_of_its_measured_time(looped, program):
    ratio = looped(program).us / 1e6 / OPERATIONS[program]
    if program in MISSED:
        assert ratio == pytest.approx(MISSED[program], rel=0.02)
    else:
        assert 0.75 <= ratio <= 1.25


@pytest.mark.parametrize("program", ISSUED)
def test_a_call_is_recorded_as_what_it_launches(recorded, program):
    step, _ = recorded[program]
    names = (step.operations[index].name for index in step.order)
    assert Counter(name for name in names if name != "host.view") == ISSUED[program]


@pytest.mark.parametrize("program", SYNCHRONISATIONS)
def test_the_host_waits_where_it_would_on_a_card(looped, program):
    assert looped(program).counts["synchronisations"] == 1000 * SYNCHRONISATIONS[program]


@pytest.mark.parametrize("program", VALUES)
def test_the_host_reads_the_integers_that_it_would_on_a_card(recorded, program):
    assert recorded[program][1] == VALUES[program]


def test_routes_are_distinct_and_skewed(recorded):
    _, routes = recorded[ROUTES]
    assert {len(set(route)) for route in routes} == {8}
    loads = sorted(Counter(expert for route in routes for expert in route).values())
    mean = 8192 * 8 / 256
    assert 4 * mean < loads[-1] < 16 * mean
    assert loads[128] < 0.8 * mean


@pytest.mark.parametrize(("one", "other"), ALIKE)
def test_another_spelling_gains_nothing(looped, one, other):
    assert looped(one).us == pytest.approx(looped(other).us, rel=0.001)


@pytest.mark.parametrize(("cheap", "dear"), CHEAPER)
def test_a_slow_form_costs_more(looped, cheap, dear):
    assert looped(cheap).us < 0.8 * looped(dear).us


def test_an_unknown_operation_has_a_price_that_is_called_a_guess(looped):
    timing = looped(UNKNOWN)
    assert timing.by_guess["generic price of var"] > 0.99 * timing.us > 0
