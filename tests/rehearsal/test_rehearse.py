import contextlib
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import psutil
import pytest
from huggingface_hub import snapshot_download

from patcher.rehearsal.environment import rehearsal_python
from patcher.rehearsal.tiny_model import write_tiny_model
from tests.servers import IN_PROCESS, PARSERS, parts, run_inside, started
from tests.support import patcher, snapshot, write

NOWHERE = "http://127.0.0.1:9"
OFFLINE = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), NOWHERE)


@contextlib.contextmanager
def command(folder, *arguments):
    """`patcher rehearse` as a user runs it, offline, until it says that it is ready."""
    rehearsal_python(print)
    environment = {**os.environ, **OFFLINE, "no_proxy": "", "TMPDIR": str(folder)}
    words = [sys.executable, "-m", "patcher", "rehearse", "--port", "0", *map(str, arguments)]
    process = psutil.Popen(words, env=environment, cwd=folder, stdout=subprocess.PIPE, text=True)
    try:
        assert "stand-ins" in process.stdout.readline()
        url = process.stdout.readline().split()[2].rstrip(",")
        yield process, httpx.Client(base_url=url, trust_env=False, timeout=120)
    finally:
        if process.poll() is None:
            process.terminate()
        process.wait()


def alive(processes):
    def is_running(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return [process for process in processes if is_running(process)]


def test_it_serves_on_loopback_alone_and_leaves_nothing(roots, tree, tmp_path):
    root = roots(tree)
    before = snapshot(root)
    write(tmp_path / "vllm/__init__.py", "raise SystemExit('the working directory won')")
    script = '\n{"When": "ping", "say": "pong 中"}\n\n{"when": "", "say": "other"}\n'
    replies = write(tmp_path / "replies.jsonl", script.replace("\n", "\r\n").encode("utf-8-sig"))

    arguments = ("--root", root, "--replies", replies, "--", "-tp", "2", "--max-model-len", "512")
    with command(tmp_path, *arguments) as (process, http):
        [model] = http.get("/models").json()["data"]
        assert (model["id"], model["max_model_len"]) == ("llm", 512)
        for prompt, said in (("a ping", "pong 中"), ("else", "other")):
            [choice] = http.post("/completions", json={"model": "llm", "prompt": prompt}).json()[
                "choices"
            ]
            assert (choice["text"], choice["finish_reason"]) == (said, "stop")
        family = process.children(recursive=True)
        addresses = {c.laddr.ip for member in family for c in member.net_connections()}
        stage = Path(family[0].environ()["PATCHER_STAGE"])
        assert len(family) >= 3
        assert addresses == {"127.0.0.1"}

        process.send_signal(signal.SIGTERM)
        assert process.wait() == 0
    assert not alive(family)
    assert not stage.exists()
    assert snapshot(root) == before


def test_even_a_kill_leaves_no_process(roots, tmp_path):
    with command(tmp_path, "--root", roots(), "--python", rehearsal_python(print)) as (
        process,
        http,
    ):
        assert http.get("/models").json()["data"][0]["max_model_len"] == 8192
        family = process.children(recursive=True)
        process.kill()
    psutil.wait_procs(family, timeout=30)
    assert len(family) >= 2
    assert not alive(family)


def test_a_real_model_answers_correctly(roots, tree, tmp_path):
    files = ["*.json", "model.safetensors", "merges.txt"]
    model = Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))
    flags = (*PARSERS, IN_PROCESS, "--max-model-len", "256", "--max-num-seqs", "4")
    with started(tmp_path, roots(tree, patched=True), *flags, model=model) as server:
        answer = parts(
            server.answer("What is the capital of France?", temperature=0, max_tokens=20)
        )
    assert "Paris" in answer["content"]


COMPARE = """
import sys, torch, transformers, vllm
folder, dtype = sys.argv[1:]
prompts = [list(range(40, 240)) * 3, [7, 8, 9]]
engine = vllm.LLM(folder, dtype=dtype, swap_space=0, max_model_len=1024)
wanted = vllm.SamplingParams(temperature=0, max_tokens=20, logprobs=0, ignore_eos=True)
reference = transformers.AutoModelForCausalLM.from_pretrained(folder)
result = 0
outputs = engine.generate(prompt_token_ids=prompts, sampling_params=wanted)
for prompt, output in zip(prompts, outputs):
    made = output.outputs[0]
    logits = reference(torch.tensor([prompt + list(made.token_ids)])).logits[0, len(prompt) - 1 :]
    for token, ours, theirs in zip(made.token_ids, made.logprobs, logits.log_softmax(-1)):
        result = max(result, abs(ours[token].logprob - theirs[token].item()))
"""


@pytest.mark.parametrize(("dtype", "low", "high"), [("float32", 0, 1e-4), ("float16", 1e-4, 2e-2)])
def test_the_stand_in_kernels_agree_with_transformers(roots, tree, tmp_path, dtype, low, high):
    write_tiny_model(tmp_path)
    assert low <= run_inside(roots(tree), COMPARE, tmp_path, dtype) < high


def test_a_server_that_fails_to_start_is_reported_with_its_log(roots):
    words = [sys.executable, "-m", "patcher", "rehearse", "--root", roots(), "--port", "0"]
    ran = subprocess.run([*words, "--", *PARSERS], capture_output=True, text=True)
    assert ran.returncode == 1
    assert "unrecognized arguments: --reasoning-parser" in ran.stderr
    assert "ended before it was ready" in ran.stderr


def test_a_port_that_is_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        assert f"Port {port}" in patcher("rehearse", "--port", port, status=4).stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "nowhere"], "has no config.json"),
        (["--device", "cuda"], "needs --python"),
        (["--", "--host=0.0.0.0"], "listens on 127.0.0.1"),
    ],
)
def test_bad_usage(arguments, message):
    assert message in patcher("rehearse", *arguments, status=2).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [('{"when": "a"}', "`say`"), ('{"when": 1, "say": ""}', "$.when"), ("when a", "not JSON")],
)
def test_a_bad_reply_is_named_by_its_line(tmp_path, line, message):
    replies = write(tmp_path / "replies.jsonl", f'{{"when": "a", "say": "b"}}\n{line}')
    error = patcher("rehearse", "--replies", replies, status=2).stderr
    assert "replies.jsonl:2" in error
    assert message in error
