"""A wrong head is lossless too, only useless. So ours must be right as often as vLLM's own."""

import contextlib
import time

import httpx
import pytest

from patcher.serving.speculation.metrics import Snapshot, between
from tests.model.situations import prompt, speculating
from tests.speculation.test_recent_vllm import ENVIRONMENT, pytestmark, serving  # noqa: F401

# The sizes that its kernels for the CPU take.
SIZES = {
    "hidden_size": 128,
    "head_dim": 64,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
}
PROMPTS = [prompt(30, seed) for seed in range(24)]
# It computes in bf16, so near ties fall differently, and the texts then part.
TOLERANCE = 0.05


def test_acceptance_by_position_is_that_of_a_recent_vllm(start):
    trial = start("dense", SIZES, **speculating(3))
    rounds = trial.engine.run([{"prompt": one, "max_tokens": 64} for one in PROMPTS])["rounds"]
    ours = [sum(count > position for count in rounds) / len(rounds) for position in range(3)]

    flags = ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 3}']
    flags += ["--dtype", "bfloat16", "--max-model-len", "256", "--served-model-name", "llm"]
    with (
        serving(trial.model, *flags, **ENVIRONMENT) as address,
        httpx.Client(base_url=f"http://{address}", timeout=600, trust_env=False) as client,
    ):
        before = Snapshot.parse(_when_up(client))
        body = {"model": "llm", "max_tokens": 64, "temperature": 0, "ignore_eos": True}
        for one in PROMPTS:
            client.post("/v1/completions", json={**body, "prompt": one}).raise_for_status()
        window = between(before, Snapshot.parse(client.get("/metrics").text), 24 * 64)
    print(ours, window.acceptance.per_position, len(rounds), window.acceptance.rounds)
    assert ours == pytest.approx(window.acceptance.per_position, abs=TOLERANCE)


def _when_up(client):
    for _ in range(600):
        with contextlib.suppress(httpx.ConnectError):
            return client.get("/metrics").text
        time.sleep(1)
    raise AssertionError("the server didn't start")
