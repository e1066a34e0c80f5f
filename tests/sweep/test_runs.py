"""Whole sweeps, of a server whose faults can be chosen."""

import json
import sys
from pathlib import Path

import msgspec
import pytest

from patcher.score.trace import Record
from patcher.speculation import scraping
from tests.image.services import free_port
from tests.support import patcher_json
from tests.sweep.plans import (
    PNG,
    ixsmi,
    journal,
    names,
    rows,
    survivors,
    sweep,
    variant,
    write_plan,
)

pytestmark = pytest.mark.slow
RUNS = Path("sweeps/plan/runs")
FRONT = """
import http.server, sys, urllib.request
class Front(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        request = urllib.request.Request(sys.argv[2] + self.path, body, {"Via": "front"})
        data = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).read()
        self.send_response(200)
        self.send_header("Content-Length", len(data))
        self.end_headers()
        self.wfile.write(data)
http.server.HTTPServer(("127.0.0.1", int(sys.argv[1])), Front).serve_forever()
"""


def gate(name, probe, floor, then, otherwise):
    keys = {"name": name, "variant": probe, "floor": floor, "then": then, "otherwise": otherwise}
    return "[[gate]]\ncount = 2\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in keys.items())


def test_a_sweep_brackets_its_variants_with_baselines_and_keeps_every_answer():
    more = 'environment = { MODE = 7, HF_TOKEN = "hf_secret" }'
    write_plan(variant("ngram", tokens=[1, 3], more=more))
    report = sweep("--set", "workload.concurrency=2")
    order = ["baseline=first", "ngram-1", "baseline=middle", "ngram-3", "baseline=last"]
    assert names(report) == [f"main/{name}" for name in order]
    assert [e["mode"] for e in journal("started")] == [None, "7", None, "7", None]
    row = rows(report)["ngram-3"]
    assert row["acceptance"] == {"rate": 0.75, "per_round": 2.25, "per_position": [0.75] * 3}
    assert row["agreement"] == {"same": 4, "near_tie": 0, "differs": 0, "unsteady": 0}
    assert "ngram-3, by position: 75.0% 75.0% 75.0%" in report["shown"]
    assert not survivors()
    assert not any(b"hf_secret" in p.read_bytes() for p in Path("sweeps").rglob("*") if p.is_file())

    folder = RUNS / "main/ngram-3"
    answers = list(map(json.loads, (folder / "answers.jsonl").read_text().splitlines()))
    assert [len(answer["speech"]["text"].split()) for answer in answers] == [8] * 4
    sequences = msgspec.json.Decoder(Record).decode_lines((folder / "sequences.jsonl").read_bytes())
    assert {(len(one.tokens), one.gen_start) for one in sequences} == {(11, 3)}
    for one in sequences:  # A drafter that is always right.
        one.drafts = {p: [one.tokens[p + 2]] for p in range(2, 9)}
    Path("trace").write_bytes(msgspec.json.Encoder().encode_lines(sequences))
    stored = patcher_json("score", "trace", "--reference", folder / "reference.json")
    live = patcher_json("score", "trace", "--live", folder / "before.prom", folder / "after.prom")
    assert (stored["status"], stored["live"]) == ("PASS", live["live"])


def test_each_fault_is_recorded_and_the_sweep_goes_on(monkeypatch):
    monkeypatch.setattr(scraping, "LAG_S", 0)
    faults = ("crash", "dying", "foreign", "reset", "idle", "tie", "wrong")
    write_plan(
        *(variant(fault, fault) for fault in faults),
        variant(
            "relaxed", "wrong", more='options.acceptance_method = "typical_acceptance_sampler"'
        ),
        variant("graphs", more="eager = false"),
    )
    report = sweep(status=1)
    found, runs = rows(report), {run["variant"]: run for run in report["runs"]}
    for name, verdict, reason in (
        ("crash", "failed", "ended with status 3 before it was ready"),
        ("dying", "failed", "a request failed"),
        ("foreign", "inconclusive", "foreign traffic"),
        ("reset", "inconclusive", "a counter was reset"),
        ("idle", "inconclusive", "counted no drafts"),
        ("wrong", "differs", "4 of its greedy answers"),
    ):
        assert found[name]["verdict"] == verdict
        assert reason in found[name]["reason"]
    assert "weights were not initialized" in runs["crash"]["cause"][0]
    assert len((RUNS / "main/dying/answers.jsonl").read_text().splitlines()) == 2
    assert found["tie"]["agreement"]["near_tie"] == 4
    assert (found["relaxed"]["lossy"], found["relaxed"]["agreement"]["differs"]) == (True, 4)
    assert "differs" not in (found["tie"]["verdict"], found["relaxed"]["verdict"])
    assert "main/graphs: graphs were asked for, but the server ran eagerly." in report["notes"]


def test_gates_choose_their_ladders_for_lanes_that_run_side_by_side():
    ports = free_port(), free_port()
    write_plan(
        ixsmi(0, 0, 0),
        f'[[lane]]\nname = "a"\ndevices = [0, 2]\nport = {ports[0]}',
        f'[[lane]]\nname = "b"\ndevices = [1]\nport = {ports[1]}',
        gate("on-the-floor", "good", 0.75, ["ladder"], ["unused"]),
        gate("too-low", "poor", 0.01, ["unused"], ["fallback"]),
        gate("no-start", "broken", 0, ["unused"], ["fallback"]),
        gate("disturbed", "shared", 0, ["unused"], []),
        *(variant("good"), variant("poor", "rejecting"), variant("broken", "crash")),
        *(variant("shared", "foreign"), variant("ladder"), variant("fallback"), variant("unused")),
    )
    report = sweep(status=5)
    assert [g["status"] for g in report["gates"]] == ["PASS", "FAIL", "FAIL", "INCONCLUSIVE"]
    assert {row["name"]: row["lane"] for row in report["variants"]} == {
        "ladder": "a",
        "fallback": "b",
    }
    assert (report["status"], len(report["runs"])) == ("INCONCLUSIVE", 12)
    assert [list(lane["paces"]) for lane in report["baselines"]] == [
        ["first", "middle", "last"]
    ] * 2
    assert len((RUNS / "a/gate=on-the-floor/answers.jsonl").read_text().splitlines()) == 2
    places = [(event["devices"], int(event["started"][-1])) for event in journal("started")]
    assert set(places) == {("0,2", ports[0]), ("1", ports[1])}
    at = report["shown"].index
    for lane, other in ("ab", "ba"):
        assert at(f"{lane}/baseline=first: starting") < at(f"{other}/baseline=last in")


def test_requests_go_through_the_front_and_images_only_to_a_model_that_takes_them():
    Path("dot.png").write_bytes(PNG)
    prompts = [{"prompt": "What is it?", "image": "dot.png"}, {"prompt": "Hi"}]
    Path("prompts.jsonl").write_text("\n".join(map(json.dumps, prompts)))
    port = free_port()
    service = json.dumps([sys.executable, "-Sc", FRONT, port, "{url}"])
    lane = f'[[lane]]\nfront = "http://127.0.0.1:{port}/v1"\nfront_command = {service}'
    write_plan(lane, variant("blind", "blind"))
    report = sweep("--prompts", "prompts.jsonl", status=5)
    measured = [json.dumps(e["asked"]) for e in journal("asked") if e["through"] == "front"]
    with_images = [
        sum("data:image/png" in body for body in measured[n : n + 2]) for n in (0, 2, 4, 6)
    ]
    assert (len(measured), with_images) == (8, [1, 0, 1, 1])
    assert "same prompts and images" in rows(report)["blind"]["reason"]


@pytest.mark.thorough
def test_a_refused_prompt_is_left_out_and_a_silent_start_times_out():
    Path("prompts.txt").write_text("one\ntwo\ntoo long\n")
    write_plan(variant("fine"))
    report = sweep("--prompts", "prompts.txt")
    assert rows(report)["fine"]["figures"]["answers"] == 2
    assert "HTTP 400" in (RUNS / "main/fine/answers.jsonl").read_text()
    report = sweep(
        "--output", "b", "--set", "server.start_timeout=0", "--", "--quirk=mute", status=1
    )
    assert {run["failure"] for run in report["runs"]} == {"the server was not ready within 0 s"}
    assert not survivors()
    # Nothing was measured there, so a corrected sweep may take the folder.
    assert not any(run["failure"] for run in sweep("--output", "b")["runs"])
    assert len(list(Path("b").glob("earlier/main/*/run.json"))) == 4


def test_the_cause_of_a_failure_hides_a_key_from_the_environment(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "s3cret-of-mine")
    script = 'echo "--speculative-config ValueError: $VLLM_API_KEY"; exit 1'
    write_plan(variant("v"))
    report = sweep("--set", f"server.command={json.dumps(['sh', '-c', script])}", status=1)
    assert report["runs"][0]["cause"][0].endswith("ValueError: [hidden]")
