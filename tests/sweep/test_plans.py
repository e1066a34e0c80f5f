"""Plans, and the commands that they give."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from patcher.sweep.devices import used_memory
from tests.speculation.reciter import write_reciter
from tests.support import write
from tests.sweep.plans import journal, refusal, sweep, variant, write_plan

OLD, NEW = '"--speculative-model"', '"--speculative-config"'
COMMAND = f'--set=server.command=["{sys.executable}", "-m", "vllm.entrypoints.openai.api_server"]'


def commands(plan, *arguments, flags=NEW):
    """`python -m` finds a vllm in the working folder."""
    write(Path("vllm/__init__.py"), "")
    write(Path("vllm/engine/arg_utils.py"), flags)
    report = sweep("--dry-run", COMMAND, *arguments, plan=plan, status=0)
    assert not Path("sweeps").exists()
    return {(one["run"], *one["notes"]): one["commands"][0] for one in report["commands"]}


def test_the_mtp_plan():
    write_reciter(Path("model"))
    found = commands(
        "mtp", "--model", "model", "--set=lane=[{port=8001}]", "--", "-tp", 4, "--api-key", "s3cret"
    )
    assert list(found) == [
        ("main/baseline=first",),
        ("main/mtp-1",),
        ("main/baseline=middle",),
        ("main/mtp-2", "exploratory"),
        ("main/baseline=last",),
    ]
    assert shlex.split(found["main/mtp-1",])[3:] == [
        *("--model", str(Path("model").absolute()), "-tp", "4", "--api-key", "[hidden]"),
        *("--speculative-config", '{"method": "mtp", "num_speculative_tokens": 1}'),
        *("--return-tokens-as-token-ids", "--served-model-name", "llm", "patcher-ID-0"),
        *("--host", "127.0.0.1", "--port", "8001"),
    ]
    assert "speculative" not in found["main/baseline=first",]

    write(Path("model/config.json"), "{}")
    (Path("model/model.safetensors")).unlink()
    assert "The checkpoint has no MTP" in refusal(COMMAND, "--model", "model", plan="mtp")
    write(Path("vllm/engine/arg_utils.py"), OLD)
    assert "The tree has no MTP" in refusal(COMMAND, "--model", "model", plan="mtp", status=3)


def test_the_draft_plan():
    found = commands(
        "draft", "--model=org/big", "--draft-model=org/small", "--", "--enforce-eager", flags=OLD
    )
    passing, failing = "if the gates pass", "if the gates fail"
    assert [key for key in found if "baseline" not in key[0]] == [
        ("a/gate=drafter",),
        ("a/strict-6", passing),
        ("a/relaxed-6", passing, "lossy"),
        ("b/strict-8", passing),
        ("b/relaxed-8", passing, "lossy"),
        ("a/eager-6", failing),
        ("b/eager-8", failing),
    ]
    relaxed, eager = found["b/relaxed-8", passing, "lossy"], found["a/eager-6", failing]
    assert "CUDA_VISIBLE_DEVICES=2,3 " in relaxed
    assert "--num-speculative-tokens 8 --speculative-model org/small " in relaxed
    assert "--spec-decoding-acceptance-method typical_acceptance_sampler" in relaxed
    assert (relaxed.count("--enforce-eager"), eager.count("--enforce-eager")) == (0, 1)
    assert "needs a draft model" in refusal(COMMAND, "--model", "org/big", plan="draft")


def test_paths_are_the_plans_own_and_a_dry_run_starts_nothing():
    write_plan(
        'prompts = "prompts.txt"',
        variant("草稿", more='without = ["--max_num_seqs"]').replace("ngram", "NGram"),
    )
    Path("prompts.txt").write_text("one\ntwo")
    Path("plans").mkdir()
    for name in ("plan.toml", "prompts.txt"):
        Path(name).rename(Path("plans", name))
    report = sweep("--dry-run", "--", "--max-num-seqs=1", plan="plans/plan.toml", status=0)
    assert "would send 2 prompts" in report["shown"]
    assert ["max-num-seqs" in one["commands"][0] for one in report["commands"]] == [
        True,
        False,
        True,
        True,
    ]
    assert not journal("started")


def gate(**keys):
    keys = {"name": "g", "variant": "v", "floor": 0.5, "then": []} | keys
    return "[[gate]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("concurency = 2", "Did you mean `concurrency`?"),
        ("request.stream = false", "can't hold `stream`"),
        ("request.temperature = nan", "JSON has no value like nan"),
        ("[[variant", "not TOML"),
        pytest.param("a." * 100_000 + "a = 1", "nested deeper", id="dotted"),
        pytest.param("a = " + "[" * 100_000, "not TOML", id="nested"),
        (variant("v"), "2 variants have the name 'v'"),
        (variant("../up"), "variant[0] (in '../up'): `name` takes up to 50 letters"),
        (variant("w", tokens=0), "variant[0].tokens (in 'w')"),
        ('[[variant]]\nname = "w"\nmethod = "mtp"', "needs `tokens`"),
        ('[baseline]\narguments = ["--port=1"]', "can't hold --port"),
        (variant("w", more='lane = "x"'), "names no lane"),
        (gate(then=["nothing"]), "there is no variant 'nothing'"),
        (gate(variant="w") + variant("w", tokens=[1, 2]), "needs one `variant` that speculates"),
        (gate(floor=30), "gate[0].floor"),
        (
            '[[lane]]\ndevices = [0]\n[[lane]]\nname = "b"\ndevices = [0]',
            "2 lanes have the device 0",
        ),
        ('[[lane]]\n[[lane]]\nname = "b"', "need `devices`"),
        ('[[lane]]\nfront = "http://localhost:1"', "`front` needs a `port`"),
        ('[[lane]]\nport = 1\nfront = "ftp://x"', "`front` is not a URL"),
    ],
)
def test_a_bad_plan_is_refused_with_its_key(text, message):
    write_plan(text, variant("v"))
    assert message in refusal()
    assert not Path("sweeps").exists()


def test_bad_options_are_refused():
    write_plan(variant("v"))
    assert "one of: draft, mtp" in refusal(plan="nothing")
    assert "expected KEY=VALUE" in refusal("--set", "count")
    assert "no table variant.w" in refusal("--set", "variant.w.tokens=1")
    assert "There is no model ./gone" in refusal("--model", "./gone")
    assert "there is no program" in refusal("--set", 'server.command=["no-such-thing"]', status=4)
    assert "no target 'nope'" in refusal("--dry-run", "--set", "server.target=nope")
    assert "is not UTF-8" in refusal("--dry-run", "--", "--chat-template=\udcff")


def test_nvidia_smis_table_is_read_too():
    table = """\
| NVIDIA-SMI 550.54.15              Driver Version: 550.54.15      CUDA Version: 12.4     |
|   0  NVIDIA H100 80GB HBM3          On  |   00000000:18:00.0 Off |                    0 |
| N/A   31C    P0             71W /  700W |       1MiB /  81559MiB |      0%      Default |
|  10  NVIDIA GeForce RTX 4090        Off |   00000000:2A:00.0 Off |                  Off |
| 30%   45C    P2            120W /  450W |   20113MiB /  24564MiB |     55%      Default |
| Processes:                                                                              |
|   10   N/A  N/A      4242      C   python3                                     20100MiB |
"""
    assert used_memory(table) == {0: 1, 10: 20113}


def test_an_overridden_key_and_a_password_in_a_url_are_hidden():
    proxy = 'environment.HTTPS_PROXY = "http://me:s3cret@1@127.0.0.1:1"'
    write_plan(variant("v", more=proxy))
    keys = "--api-key", "s3cret-2", "--api_key=s3cret-3", "--to=http://me:s3cret-4@127.0.0.1/a@b"
    report = sweep("--dry-run", "--", *keys, status=0)
    assert "s3cret" not in json.dumps(report)
    assert "'http://me:[hidden]@127.0.0.1:1'" in report["commands"][1]["commands"][0]
