import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from patcher.sweep.plan import Workload
from patcher.sweep.verdicts import Measured, judge_gain, speed_up
from tests.image.services import tool
from tests.sweep.plans import FAKE, journal, refusal, rows, sweep, variant, write_plan
from tests.sweep.stored import answer, store_runs

FORMAT_1 = Path(__file__).with_name("format_1")


def test_the_worked_example():
    """A baseline's answer takes 0.5 + 100 x 0.1 s, and the best's 0.5 + 100 x 0.0475."""
    write_plan(variant("best"), variant("good"), variant("slow"))
    store_runs(baselines=(0.098, 0.1, 0.102), best=0.0475, good=0.065, slow=0.205)
    report = sweep(status=0)
    [baseline], best = report["baselines"], rows(report)["best"]
    assert baseline["drift"] == pytest.approx(10.7 / 10.3 - 1)
    assert [row["speed_up"] for row in report["variants"]] == pytest.approx([2, 1.5, 0.5])
    assert [row["verdict"] for row in report["variants"]] == ["faster", "faster", "no gain"]
    assert best["figures"]["first_token_s"]["median"] == 0.5
    assert best["figures"]["per_token_s"]["median"] == pytest.approx(0.0475)
    assert best["figures"]["tokens_per_s"] == pytest.approx(101 / 5.25)
    assert (report["status"], report["recommended"]) == ("GAIN", "best")
    *program, flag, config = shlex.split(report["command"])
    assert (program, flag, json.loads(config)["method"]) == (FAKE, "--speculative-config", "ngram")
    assert "best 500.0 ms 47.5 ms 19.2 2.00 (2.00 to 2.00) 60% 4/4 faster" in " ".join(
        report["shown"].split()
    )
    assert json.loads(Path("sweeps/plan/report.json").read_text()).items() <= report.items()


@pytest.mark.parametrize(
    ("runs", "status", "conclusion"),
    [
        ({"v": 0.11}, 0, "No gain: keep the baseline"),
        ({"v": 0.09, "baselines": (0.09, 0.1, 0.11)}, 5, "within the baseline's drift of 21.1%"),
        ({"v": [0.02, 0.15, 0.05, 0.14]}, 5, "the interval includes no gain"),
        ({"v": 0.05, "failures": {"baseline=last": "it died"}}, 5, "baseline=last: it died"),
        ({"v": 0.05, "says": {"v": "wrong"}}, 1, "v should be lossless"),
        ({"v": 0.05, "failures": {"v": "it died"}}, 1, "No variant could be measured"),
    ],
)
def test_nothing_is_recommended_without_a_clear_and_lossless_gain(runs, status, conclusion):
    write_plan(variant("v"))
    store_runs(**runs)
    report = sweep(status=status)
    assert conclusion in report["conclusion"]
    assert report["command"] is None


def test_a_gain_must_clear_the_drift_and_not_merely_reach_it():
    assert judge_gain(1.5, (1.25, 1.75), 0.25)[0] == "inconclusive"
    assert judge_gain(1.5, (1.2501, 1.75), 0.25)[0] == "faster"


def test_a_lossy_variant_is_reported_but_not_recommended():
    write_plan(variant("strict"), variant("relaxed", more="lossy = true"))
    store_runs(strict=0.08, relaxed=0.04, says={"relaxed": "wrong"})
    report = sweep(status=0)
    assert (report["recommended"], rows(report)["relaxed"]["agreement"]["differs"]) == ("strict", 4)
    assert "relaxed is the fastest, but lossy" in report["notes"][0]


def test_a_variant_is_not_blamed_where_the_baselines_disagree_or_the_workload_samples():
    write_plan(variant("v"))
    store_runs(v=0.05, says={"v": "this", "baseline=last": "that"})
    assert rows(sweep(status=0))["v"]["agreement"]["unsteady"] == 4
    shutil.rmtree("sweeps")
    write_plan("request.temperature = 0.7", variant("v"))
    store_runs(v=0.05, says={"v": "this"})
    assert rows(sweep(status=0))["v"]["agreement"] is None


@pytest.mark.parametrize("prompts", [8, Workload().count])
def test_the_interval_covers_a_known_speed_up(prompts):
    """Prompts differ in length and in how well they are drafted, and every timing is noisy."""
    random, covered = np.random.default_rng(0), []

    def run(costs):
        noisy = costs * random.uniform(0.9, 1.1, prompts)
        return Measured(None, {n: answer("", cost, first_token=0) for n, cost in enumerate(noisy)})

    for _ in range(500):
        costs = random.uniform(0.03, 0.1, prompts)
        variant_costs = costs * random.uniform(0.3, 0.95, prompts)  # 1 / 1.6 on average.
        _, (low, high) = speed_up(run(variant_costs), [run(costs) for _ in range(3)])
        covered.append(low <= 1.6 <= high)
    assert 0.925 <= np.mean(covered) <= 0.975


def test_a_sweep_of_format_1_resumes_and_gives_the_report_that_it_gave():
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    shutil.copy(FAKE[-1], "serve.py")

    def report():
        text = Path("sweep/report.json").read_text()
        return json.loads(text, parse_float=lambda number: round(float(number), 6))

    frozen = report()
    Path("sweep/report.json").unlink()
    sweep("--output", "sweep")
    assert not journal("started")
    assert frozen.items() <= report().items()


def test_a_damaged_or_foreign_folder_is_refused_and_left_alone():
    write_plan(variant("v"))
    store_runs(v=0.05)
    Path("sweeps/plan/runs/main/v/run.json").write_text('{"format": 2}')
    assert "main/v/run.json: not as a sweep of format 1 wrote it" in refusal()
    assert "is not empty, and holds no sweep" in refusal("--output", ".")
    assert "is not a folder" in refusal("--output", "plan.toml")


@pytest.mark.slow
def test_the_page_in_a_browser():
    from playwright.sync_api import sync_playwright

    markup = "</pre><img src=x onerror=alert(1)>"
    write_plan(variant("best", markup), variant("slow"), variant("broken"))
    failures = {"broken": markup}
    store_runs((0.098, 0.1, 0.102), best=[0.04, 0.05] * 2, slow=0.205, broken=1, failures=failures)
    report = sweep(status=0)
    url, requests, complaints = Path("sweeps/plan/report.html").absolute().as_uri(), [], []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=tool("chromium"), env={"TMPDIR": "/tmp"}
        )
        page = browser.new_page(viewport={"width": 1100, "height": 900})
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(url)

        def boxes(selector):
            return [element.bounding_box() for element in page.locator(selector).all()]

        assert (requests, complaints, page.locator("img").count()) == ([url], [], 0)
        assert page.inner_text("#command") == report["command"]
        assert markup in page.inner_text("details[open]")
        assert page.locator("#figures tbody tr > :last-child").all_inner_texts() == [
            "-",
            "faster",
            "no gain",
            "failed",
        ]
        [even], dots = boxes("#speed-up .even"), boxes("#speed-up circle")
        best, slow = (dot["x"] + dot["width"] / 2 - even["x"] - even["width"] / 2 for dot in dots)
        assert best / slow == pytest.approx((2.1 - 1) / (0.5 - 1), rel=0.02)
        first, second, *_ = boxes("#acceptance rect")
        assert first["height"] / second["height"] == pytest.approx(2, rel=0.02)
        baseline, _, slowest = boxes("#per-token rect")
        assert slowest["width"] / baseline["width"] == pytest.approx(2.05, rel=0.02)
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380


@pytest.mark.parametrize(("failure", "status"), [("it died", "FAIL"), ("", "NO GAIN")])
def test_a_gate_whose_server_failed_is_no_evidence_against_a_gain(failure, status):
    write_plan('[[gate]]\nname = "g"\nvariant = "v"\nfloor = 0.9\nthen = ["v"]', variant("v"))
    store_runs(failures={"gate=g": failure}, **{"gate=g": 0.05})
    assert sweep(status=(0, 1))["status"] == status


def test_nor_is_a_variant_that_failed():
    write_plan(variant("v"), variant("w"))
    store_runs(failures={"w": "it died"}, v=0.11, w=0.05)
    assert sweep(status=5)["status"] == "INCONCLUSIVE"


def test_refused_prompts_are_noted():
    write_plan(variant("v"))
    store_runs(baselines=([0.1] * 3,) * 3, v=[0.05] * 3)
    assert sweep(status=0)["notes"] == ["1 of the 4 prompts were refused. answers.jsonl says why."]
