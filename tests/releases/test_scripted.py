"""The scripted engine behaves as an engine would, and nothing takes it for one."""

import json

import pytest

from patcher.rehearsal.engines import Engine
from patcher.rehearsal.stage import best_engine
from patcher.rehearsal.standin.patcher_standin.scripted.sampler import UNSCRIPTED
from tests.overlays.conversations import PROSE, REPLIES
from tests.servers import IN_PROCESS
from tests.smoke.smoking import outcomes
from tests.speculation.reciter import write_reciter
from tests.support import patcher, patcher_json

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client, of completions.
SAID = REPLIES["[prose]"]


def complete(server, prompt="[prose]", **fields):
    """Plain completions meet no parser."""
    request = {"model": "llm", "prompt": prompt, "max_tokens": 200, **fields}
    return server.openai.completions.create(**request)


@pytest.mark.parametrize(
    ("fields", "text", "finish"),
    [
        ({}, SAID, "stop"),
        ({"prompt": "Anything else"}, UNSCRIPTED, "stop"),
        ({"max_tokens": 3}, "Let", "length"),
        ({"stop": [PROSE[:2]]}, SAID.removesuffix(PROSE), "stop"),
        ({"extra_body": {"stop_token_ids": [ord(" ")]}}, "Let", "stop"),
        (
            {"prompt": "Other", "max_tokens": 44, "extra_body": {"ignore_eos": True}},
            f"{UNSCRIPTED}No",
            "length",
        ),
    ],
    ids=["script", "no line", "limit", "stop string", "stop token", "no end"],
)
def test_a_reply_ends_as_the_request_asks(server, fields, text, finish):
    [choice] = complete(server, **fields).choices
    assert (choice.text, choice.finish_reason) == (text, finish)
    pieces = [chunk.choices[0] for chunk in complete(server, stream=True, **fields)]
    assert ("".join(piece.text for piece in pieces), pieces[-1].finish_reason) == (text, finish)


def test_choices_tokens_and_probabilities_are_counted(server):
    answer = complete(server, n=2, max_tokens=3, logprobs=2)
    assert [choice.logprobs.tokens for choice in answer.choices] == [list("Let")] * 2
    assert answer.choices[0].logprobs.token_logprobs == [0, 0, 0]
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len("[prose]"), 6)


def test_the_engine_is_chosen_by_the_trees_structure(roots, wheels):
    assert best_engine(roots()) is Engine.REHEARSED
    assert best_engine(wheels("0.11.2")) is Engine.SCRIPTED


def test_mtp_is_not_judged_behind_a_script(wheels, tmp_path):
    source = "--root", wheels("0.11.2"), "--model", write_reciter(tmp_path)
    result = patcher("smoke", "--rehearse", *source, "--mtp", 1, status=3)
    assert "--mtp needs a real engine" in result.stderr


def test_nor_is_speed(wheels, tmp_path):
    source = "--root", wheels("0.11.2"), "--model", write_reciter(tmp_path / "model")
    result = patcher("sweep", "mtp", "--rehearse", *source, "--dry-run", status=3)
    assert "A sweep needs a real engine" in result.stderr


@pytest.mark.thorough
def test_smoke_claims_no_more_than_ran(wheels):
    root = wheels("0.11.2", patched=True)
    report = patcher_json("smoke", "--rehearse", "--root", root)
    found = outcomes(report)
    assert report["engine"] == "scripted"
    assert found["dropped-stream"] in ("passed", "scripted")
    assert [found[name] for name in ("tools", "logprobs", "json-schema")] == [
        *("scripted", "scripted", "skipped")
    ]
    reasons = {check["name"]: check["reason"] for check in report["checks"]}
    assert reasons["seed"] == "it needs a real engine, and this one is scripted"
    assert reasons["responses"].startswith("/v1/responses is the tree's own")
    for name in ("thinking-budget", "whole-window", "bad-schema", "bad-n"):
        assert reasons[name] == "patcher adds this only to vLLM 0.6.3, and this is 0.11.2"


@pytest.mark.thorough
def test_the_script_can_be_forced_on_a_tree_that_has_an_engine(roots):
    root, only = (
        roots(patched=True),
        ("--only", "chat,seed,thinking-budget,whole-window,bad-schema,bad-n", "--", IN_PROCESS),
    )
    words = "smoke", "--rehearse", "--root", root, "--engine", "scripted", "--json", *only
    report = json.loads(patcher(*words).stdout)
    skipped = [name for name, status in outcomes(report).items() if status == "skipped"]
    assert (report["engine"], skipped) == ("scripted", ["seed"])
