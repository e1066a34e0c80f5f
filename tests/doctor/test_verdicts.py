"""What doctor concludes from what a scripted probe observes."""

import json
from dataclasses import dataclass, field

import pytest

from patcher.doctor.examination import Examination
from patcher.doctor.report import Report
from patcher.doctor.rounds import Outcome
from patcher.doctor.sizing import Needs, needs_of
from patcher.errors import CheckFailed
from tests.support import patcher, write

GIB = 1 << 30
STEPS = {  # For each, whether it is optional.
    "checks": {"opening": False, "a small matmul": False, "flash": True, "mm": False},
    "timings": {"opening": False, "matmul_tflops": True, "launch_us": True},
    "collectives": {"joining": False, "all-reduce": False, "all_reduce_us": True},
}


@dataclass
class Machine:
    """`faults` gives a status by card and step. Any but "wrong" ends the process."""

    faults: dict = field(default_factory=dict)
    figures: dict = field(default_factory=dict)
    count: int = 4
    name: str = "Iluvatar BI-V100"
    shared_memory: int = 8 * GIB
    rounds: list = field(default_factory=list)

    def run(self, jobs, together=False):
        self.rounds.append(jobs)
        return [{outcome.step: outcome for outcome in self.outcomes(job)} for job in jobs]

    def outcomes(self, job):
        if job.task == "survey":
            facts = {"torch": "2.1", "stand_ins": False, "visible": None, "count": self.count}
            yield Outcome("survey", "passed", value={**facts, "shared_memory": self.shared_memory})
            return
        yield Outcome("start", "passed", value=STEPS[job.task])
        cards = job.variables["CUDA_VISIBLE_DEVICES"].split(",")
        for step in (step for step in STEPS[job.task] if step not in job.skip):
            status = next(filter(None, (self.faults.get((c, step)) for c in cards)), "passed")
            opened = {"name": self.name, "memory": 32 * GIB, "free": 32 * GIB}
            value = opened if step == "opening" else self.figures.get((cards[0], step), 10)
            yield Outcome(step, status, "so", value if status == "passed" else None)
            if status not in ("passed", "wrong"):
                return

    def examine(self, needs=None, output=None):
        report = Report()
        Examination(self, needs or Needs(), output, report, lambda event: None).run()
        return report


def on(cards, step, status):
    return {(card, step): status for card in cards}


def subjects(report, status):
    return [finding.subject for finding in report.findings if finding.status == status]


@pytest.mark.parametrize(
    ("faults", "bad", "advised"),
    [
        ({}, "", "0,1,2,3"),
        (on("0", "flash", "wrong"), "0", "1,2"),
        (on("012", "flash", "wrong"), "", "0,1,2,3"),
        (on("012", "mm", "wrong"), "012", "3"),
        (on("0123", "mm", "wrong"), "", None),
        (on("0123", "a small matmul", "hung"), "0123", None),
        (on("0123", "flash", "unkillable"), "0123", None),
        (on("0123", "flash", "hung") | on("2", "mm", "wrong"), "2", "0,1"),
        (on("1", "matmul_tflops", "hung"), "1", "0,2"),
        (on("0123", "matmul_tflops", "crashed"), "", "0,1,2,3"),
        *((on(card, "all-reduce", "hung"), card, None) for card in "0123"),
        (on("0123", "joining", "failed"), "", None),
        (on("0", "all_reduce_us", "hung"), "", "0,1,2,3"),
    ],
)
def test_who_is_blamed(tmp_path, faults, bad, advised):
    report = Machine(faults).examine(output=tmp_path / "prices.json")
    assert [card.id for card in report.cards if card.status == "bad"] == list(bad)
    if len(bad) == 1:
        advised = advised or ",".join(report.good_cards()[:2])
    assert (report.launch and report.launch.environment["CUDA_VISIBLE_DEVICES"]) == advised
    assert bool(subjects(report, "failed")) == (bool(bad) or not advised)


def test_a_card_that_only_waited_for_a_hung_one_is_not_blamed():
    class Contended(Machine):
        def run(self, jobs, together=False):
            self.faults = on("0123" if len(jobs) == 4 else "2", "opening", "hung")
            return super().run(jobs)

    assert Contended().examine().good_cards() == ["0", "1", "3"]


def test_of_two_cards_that_fail_together_neither_is_blamed():
    report = Machine(on("1", "all-reduce", "wrong"), count=2).examine()
    assert (report.good_cards(), report.launch) == (["0", "1"], None)
    with pytest.raises(CheckFailed, match="without ENABLE_CUSTOM_IPC: all-reduce is wrong"):
        report.require_health()


def test_cards_are_timed_one_at_a_time_and_the_slowest_sets_the_price(tmp_path):
    machine = Machine(figures={("2", "matmul_tflops"): 4, ("1", "launch_us"): 12})
    report = machine.examine(output=tmp_path / "prices.json")
    assert [len(jobs) for jobs in machine.rounds if jobs[0].task == "timings"] == [1, 1, 1, 1]
    assert report.prices == {"launch_us": 12, "matmul_tflops": 4, "all_reduce_us": 10}
    assert subjects(report, "warning") == ["card 2"]


@pytest.mark.parametrize(
    ("name", "origin"),
    [
        ("Iluvatar BI-V100", "Measured on 4 x Iluvatar BI-V100."),
        ("NVIDIA H100", "Measured on 4 x NVIDIA H100. These are not a BI-V100's prices."),
    ],
)
def test_the_file_says_where_it_was_measured(tmp_path, name, origin):
    Machine(name=name).examine(output=tmp_path / "prices.json")
    assert json.loads((tmp_path / "prices.json").read_text())["origin"] == origin


@pytest.mark.parametrize(
    ("count", "mib", "status"),
    [(4, 16, "failed"), (4, 64, "warning"), (4, 2048, "passed"), (1, 16, "passed")],
)
def test_shared_memory(count, mib, status):
    report = Machine(count=count, shared_memory=mib << 20).examine()
    [finding] = (finding for finding in report.findings if finding.subject == "shared memory")
    assert finding.status == status
    assert ("--shm-size" in finding.hint) == (status != "passed")


def model(folder, gib, **sizes):
    write(folder / "config.json", json.dumps({"text_config": sizes}))
    with (folder / "model.safetensors").open("wb") as sparse:
        sparse.truncate(gib * GIB)
    return needs_of(folder)


def test_the_advice_suits_the_models_heads_and_weights(tmp_path):
    one_hangs = Machine(on("1", "a small matmul", "hung"))
    small = model(tmp_path, 67, num_attention_heads=24, num_key_value_heads=3)
    assert one_hangs.examine(small).launch.tensor_parallel_size == 3
    large = model(tmp_path, 67, num_attention_heads=16, num_key_value_heads=2)
    assert Machine().examine(large).launch.tensor_parallel_size == 4
    report = one_hangs.examine(large)
    assert (report.launch, subjects(report, "failed")) == (None, ["card 1", "memory"])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--root .", "can't reach the cards"),
        ("--root . --image a:1 --rehearse", "either --root or --image"),
        ("--fault 1:hang", "go with --rehearse"),
        ("--rehearse --fault 1:melt", "expected CARD:FAULT"),
        ("--rehearse --device cuda", "needs --python"),
        ("--rehearse --root absent", "is not a folder"),
        ("--env A=1", "go with --image"),
        ("--image a:1 --env A", "NAME=VALUE"),
        ("--image a:1 --volume here", "expected PATH:/PATH"),
        ("--image a:1 --python config.json", "the image's python3"),
        ("--model absent", "config.json can't be read"),
        ("--model .", "has no head counts"),
        ("--output .", "Can't write the prices"),
        ("--output absent/prices.json", "Can't write the prices"),
        ("--output a --no-prices", "either --output or --no-prices"),
        ("--timeout nan", "not a finite number"),
    ],
)
def test_mistakes_are_named(tmp_path, monkeypatch, words, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/no-engine")
    write(tmp_path / "config.json", "{}")
    assert message in patcher("doctor", *words.split(), status=2).stderr
