"""Against a recent vLLM on a CPU. docs/testing.md says how to install one."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.image.services import free_port
from tests.smoke.smoking import outcomes
from tests.speculation.reciter import write_reciter
from tests.support import patcher_json, write
from tests.sweep.plans import rows, sweep

PYTHON = os.environ.get("PATCHER_TEST_RECENT_VLLM")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.thorough,
    pytest.mark.skipif(not PYTHON, reason="PATCHER_TEST_RECENT_VLLM is not set"),
]
COMMAND = [PYTHON, "-m", "vllm.entrypoints.openai.api_server"]
FLAGS = [
    *("--enforce-eager", "--no-enable-prefix-caching"),
    *("--kv-cache-memory-bytes", "256M", "--gpu-memory-utilization", "0.1"),
    *("--enable-auto-tool-choice", "--tool-call-parser", "qwen3_coder"),
]
ENVIRONMENT = {
    **dict.fromkeys(("VLLM_NO_USAGE_STATS", "DO_NOT_TRACK", "HF_HUB_OFFLINE"), "1"),
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}
# 0.32.0 spreads each request's temperature over its drafts in a copy, which it then drops.
# And without Triton, top_k kills its engine at a step that has no drafts.
MEND = """
def mend():
    from vllm.v1.sample import rejection_sampler

    def expand(x, cu_num_tokens, num_tokens, replace_from=0, replace_to=0):
        counts = cu_num_tokens.diff(prepend=cu_num_tokens.new_zeros(1))
        return x.masked_fill(x == replace_from, replace_to).repeat_interleave(counts)

    cut = rejection_sampler.apply_top_k_top_p
    rejection_sampler.expand_batch_to_tokens = expand
    rejection_sampler.apply_top_k_top_p = lambda x, k, p: cut(x, k, p) if len(x) else x
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # It starts many times.
    return write_reciter(tmp_path / "model")


@contextlib.contextmanager
def serving(model, *flags, **variables):
    port = free_port()
    words = [*COMMAND, "--model", model, *FLAGS, *flags, "--host", "127.0.0.1", "--port", str(port)]
    with subprocess.Popen(words, env=os.environ | variables) as process:
        try:
            yield f"127.0.0.1:{port}"
        finally:
            process.terminate()


def test_smoke_catches_the_sampling_fault_and_passes_once_it_is_mended(model, tmp_path):
    write(tmp_path / "plugin/mend.py", MEND)
    write(tmp_path / "plugin/mend-1.dist-info/METADATA", "Name: mend\nVersion: 1\n")
    write(
        tmp_path / "plugin/mend-1.dist-info/entry_points.txt",
        "[vllm.general_plugins]\nm = mend:mend",
    )
    flags = "--speculative-config", json.dumps({"method": "mtp", "num_speculative_tokens": 2})
    with serving(model) as baseline:
        words = ["smoke", "--mtp", 2, "--baseline", baseline, "--random-weights", "--wait", 600]
        with serving(model, *flags) as url:
            faulty = patcher_json(*words, "--url", url, status=1)
        with serving(model, *flags, PYTHONPATH=str(tmp_path / "plugin")) as url:
            mended = patcher_json(*words, "--url", url)
    assert [name for name, status in outcomes(faulty).items() if status == "failed"] == [
        "mtp-sampled"
    ]
    [fault] = [check for check in faulty["checks"] if check["name"] == "mtp-sampled"]
    assert fault["expected"].startswith("at a temperature of 0.02, the greedy answer")
    assert outcomes(mended)["mtp-sampled"] == "passed"
    assert mended["mtp"]["exploratory"]
    assert 0.5 < mended["mtp"]["acceptance"]["rate"] < 1


def test_the_mtp_plan_runs(model, tmp_path):
    settings = {
        "server.command": json.dumps(COMMAND),
        "workload.count": 6,
        "workload.max_tokens": 64,
    }
    options = [f"--set={key}={value}" for key, value in settings.items()]
    report = sweep(
        "--model", model, "--output", tmp_path / "out", *options, "--", *FLAGS, plan="mtp"
    )
    print(report["shown"])
    found = rows(report)
    assert [row["exploratory"] for row in found.values()] == [False, True]
    assert not any(run["failure"] or run["window"]["doubt"] for run in report["runs"])
    # With one draft, rounds start at a, c, e and so on, and step over every miss.
    for shares, row in zip(([1], [17 / 29] * 2), found.values(), strict=True):
        assert row["agreement"]["same"] == 6
        assert row["acceptance"]["per_position"] == pytest.approx(shares)
        sequences = Path(report["output"], "runs/main", row["name"], "sequences.jsonl").read_text()
        for one in map(json.loads, sequences.splitlines()):
            assert bytes(one["tokens"][one["gen_start"] :]).startswith(b"abcdefg")
        assert len(sequences.splitlines()) == 6
