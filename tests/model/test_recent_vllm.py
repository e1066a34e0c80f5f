"""A wrong head is lossless too, only useless. So ours must be right as often as vLLM's own."""

import contextlib
import time

import httpx
import numpy as np
import pytest

from patcher.speculation.metrics import Snapshot, between
from tests.model.scenarios import prompt, speculating
from tests.speculation.test_recent_vllm import ENVIRONMENT, pytestmark, serving  # noqa: F401

# The sizes that its kernels for the CPU take.
SIZES = {
    "hidden_size": 128,
    "head_dim": 64,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
PROMPTS = [prompt(30, seed) for seed in range(24)]
LENGTH = 24
# It computes in bf16, so some near ties fall differently.
TOLERANCE = 0.05


def test_acceptance_by_position_is_that_of_a_recent_vllm(start):
    trial = start("dense", SIZES, **speculating(3))
    ours = []
    for one in PROMPTS:
        seen = trial.engine.run([{"prompt": one, "max_tokens": LENGTH}])
        counts = [sum(count > position for count in seen["rounds"]) for position in range(-1, 3)]
        ours.append((seen["answers"][0]["choices"][0]["text"], counts))

    flags = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 3}']
    flags += ["--dtype", "bfloat16", "--max-model-len", "256", "--served-model-name", "llm"]
    with (
        serving(trial.model, *flags, **ENVIRONMENT) as address,
        httpx.Client(base_url=f"http://{address}", timeout=600, trust_env=False) as client,
    ):
        theirs = [_ask(client, one) for one in PROMPTS]

    def shares(answers):
        rounds, *accepted = np.sum([counts for _, counts in answers], 0)
        return [float(count / rounds) for count in accepted]

    # Even a wrong head is right by chance about as often. But not in the very same rounds.
    alike = [a[1] == b[1] for a, b in zip(ours, theirs, strict=True) if a[0] == b[0]]
    print(shares(ours), shares(theirs), sum(alike), len(alike))
    assert shares(ours) == pytest.approx(shares(theirs), abs=TOLERANCE)
    assert len(alike) >= 8
    assert sum(alike) >= 0.7 * len(alike)


def _ask(client, tokens):
    """The text; and the rounds, followed by the drafts accepted at each position."""
    before = Snapshot.parse(_when_up(client))
    body = {"model": "llm", "prompt": tokens, "max_tokens": LENGTH, "temperature": 0}
    [choice] = client.post("/v1/completions", json=body).raise_for_status().json()["choices"]
    counted = between(before, Snapshot.parse(client.get("/metrics").text), LENGTH).acceptance
    return choice["text"], [counted.rounds, *counted.accepted_at]


def _when_up(client):
    for _ in range(600):
        with contextlib.suppress(httpx.ConnectError):
            return client.get("/metrics").text
        time.sleep(1)
    raise AssertionError("the server didn't start")
