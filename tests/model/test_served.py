"""A server that drafts, as clients and patcher's own tools see it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from patcher.speculation.metrics import Snapshot
from tests.servers import IN_PROCESS, PARSERS, assembled, parts, started
from tests.shortcuts import sooner_python
from tests.speculation.reciter import write_reciter
from tests.support import patcher, patcher_json
from tests.sweep.plans import rows, sweep

pytestmark = [pytest.mark.thorough, pytest.mark.filterwarnings("ignore::DeprecationWarning")]

MTP = "--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 3})
SMALL = "--max-model-len", "2048", "--max-num-seqs", "4"
# The reciter's head guesses the alphabet, so tags arrive in one step with the letters before them.
CALL = "<tool_call>\n<function=abc>\n<parameter=efg>\nmno\n</parameter>\n</function>\n</tool_call>"
REPLIES = {"call": f"abc</think>efg{CALL}", "say": "ijk</think>mnopqrs", "json": '{"abc": "efg"}'}
TOOLS = [{"type": "function", "function": {"name": "abc", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def server(roots, tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    root, model = roots(tree, patched=True), write_reciter(folder / "model")
    with started(folder, root, *MTP, *SMALL, *PARSERS, model=model, replies=REPLIES) as running:
        yield running


def counters(server):
    snapshot = Snapshot.parse(server.http.get("/metrics").text)
    names = ("spec_decode_num_drafts", "spec_decode_num_accepted_tokens", "generation_tokens")
    return [snapshot.total(f"vllm:{name}_total") for name in names]


def test_both_parsers_take_several_tokens_at_once(server):
    fields = {"tools": TOOLS, "temperature": 0, "presence_penalty": 1.5, "thinking_budget": 50}
    before = counters(server)
    chunks = server.chunks("call", **fields, stream_options={"include_usage": True})
    rounds, accepted, generated = map(int.__sub__, counters(server), before)
    whole = server.answer("call", **fields)
    assert accepted >= 8
    assert generated == 1 + rounds + accepted == chunks[-1]["usage"]["completion_tokens"]
    assert whole["usage"] == chunks[-1]["usage"]
    assert assembled(chunks) == parts(whole)
    assert (parts(whole)["reasoning"], parts(whole)["content"]) == ("abc", "efg")
    [call] = parts(whole)["tool_calls"]
    assert (call["name"], json.loads(call["arguments"])) == ("abc", {"efg": "mno"})


def test_stops_budgets_and_log_probabilities_within_a_round(server):
    for fields, said in [
        ({"stop": "no"}, ("ijk", "m", "stop")),
        ({"max_tokens": 6}, ("ijk", "mn", "length")),
        ({}, ("ijk", "mnopqrs", "stop")),
    ]:
        found = assembled(server.chunks("say", temperature=0, **fields))
        assert (found["reasoning"], found["content"], found["finish_reason"]) == said
    assert parts(server.answer("say", thinking_budget=2, max_tokens=6))["reasoning"] == "ij"

    asked = {"model": "llm", "prompt": "x", "max_tokens": 12, "temperature": 0, "logprobs": 2}
    whole = server.openai.completions.create(**asked).choices[0].logprobs
    pieces = [c.choices[0].logprobs for c in server.openai.completions.create(**asked, stream=True)]
    assert "".join(whole.tokens) == "yzabcdefghij"
    assert max(len(piece.tokens) for piece in pieces) > 1
    assert [value for piece in pieces for value in piece.token_logprobs] == whole.token_logprobs


def test_a_drafted_end_of_the_reasoning_is_closed_and_ends_its_round(roots, tree, tmp_path):
    """This alphabet ends in <|im_start|> and <|im_end|>, so the head drafts the second."""
    root, model = roots(tree, patched=True), write_reciter(tmp_path / "model", first=chr(233))
    replies = {"": "i<|im_start|><|im_end|>mno"}
    flags = (*MTP, *SMALL, *PARSERS, IN_PROCESS)
    with started(tmp_path, root, *flags, model=model, replies=replies) as server:
        chunks = server.chunks("?", temperature=0, logprobs=True)
    assert (assembled(chunks)["reasoning"], assembled(chunks)["content"]) == ("i", "mno")
    scored = (chunk["choices"][0]["logprobs"] for chunk in chunks)
    steps = [[entry["token"] for entry in step["content"]] for step in scored if step]
    assert ["</think>"] in steps  # What was sampled after the draft is not kept.


def test_each_streamed_choice_ends_once_and_all_are_counted(server):
    asked = {"prompt": ["a", "xy"], "n": 2, "max_tokens": 14, "temperature": 1.5, "seed": 0}
    *chunks, last = server.openai.completions.create(
        model="llm", **asked, stream=True, stream_options={"include_usage": True}
    )
    ended = [chunk.choices[0].index for chunk in chunks if chunk.choices[0].finish_reason]
    assert sorted(ended) == [0, 1, 2, 3]
    assert (last.usage.prompt_tokens, last.usage.completion_tokens) == (3, 4 * 14)


def test_a_grammar_is_not_drafted_and_several_choices_are(server):
    before = counters(server)
    fields = {"response_format": {"type": "json_object"}, "enable_thinking": False}
    assert json.loads(parts(server.answer("json", **fields))["content"]) == {"abc": "efg"}
    assert counters(server)[0] == before[0]
    answer = server.answer("say", n=3)
    assert [parts(answer, index)["content"] for index in range(3)] == ["mnopqrs"] * 3
    assert counters(server)[1] > before[1]


def test_the_mtp_plan_runs_and_a_replay_of_its_answers_agrees_with_the_counters(
    roots, tree, checkpoints, tmp_path
):
    source = "--root", roots(tree, patched=True), "--model", checkpoints("moe")
    settings = "--set=workload.count=4", "--set=workload.max_tokens=64", "--set=workload.warmup=1"
    settings += (f"--set=server.python={sooner_python(tmp_path)}",)
    report = sweep(
        *("--rehearse", *source, "--output", tmp_path / "out", *settings, "--", IN_PROCESS, *SMALL),
        plan="mtp",
    )
    assert not any(run["failure"] or run["window"]["doubt"] for run in report["runs"])
    assert [row["agreement"]["same"] for row in rows(report).values()] == [4, 4]

    run, trace = Path(report["output"], "runs/main/mtp-2"), tmp_path / "trace.jsonl"
    patcher("replay", run / "sequences.jsonl", trace, *source, "--mtp", 2, "--", *SMALL)
    score = patcher_json("score", trace, "--live", run / "before.prom", run / "after.prom")
    live = json.loads((run / "run.json").read_text())["window"]["acceptance"]
    assert score["status"] == "PASS"
    assert 0 < live["accepted_at"][1] < live["accepted_at"][0] < live["rounds"]
    # The server also counts an answer's last round, which may run past the end.
    assert 0 <= live["rounds"] - score["rounds"] <= 4
    for position, share in enumerate(score["per_position"]):
        assert 0 <= live["accepted_at"][position] - round(share * score["rounds"]) <= 4


def test_a_bad_flag_is_a_usage_error(roots, tree):
    words = ["rehearse", "--root", roots(tree, patched=True), "--port", "0", "--", MTP[0], "{mtp}"]
    ran = subprocess.run([sys.executable, "-m", "patcher", *words], capture_output=True, text=True)
    assert "--speculative-config: expected a JSON object" in ran.stderr
    assert "Traceback" not in ran.stderr
