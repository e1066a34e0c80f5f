"""Sweeps in rehearsals and in containers."""

import json
import shutil
from pathlib import Path

import pytest

from tests.image.bases import command_line, import_runnable
from tests.image.services import docker, engine, free_port, tool  # noqa: F401
from tests.servers import IN_PROCESS
from tests.shortcuts import sooner_python
from tests.smoke.smoking import outcomes
from tests.speculation import fake_vllm
from tests.speculation.reciter import write_reciter
from tests.support import VLLM, patcher_json, write
from tests.sweep.plans import in_background, refusal, rows, sweep, wait_for

pytestmark = pytest.mark.slow
SMALL = ("--max-model-len", 256, "--max-num-seqs", 2, "--max-num-batched-tokens", 256)
NGRAM = """
format = 1
workload = { count = 3, warmup = 1, max_tokens = 32 }
variant = [{ name = "ngram", method = "ngram", tokens = 3 }]
"""


def test_ngram_speculation_on_the_rehearsed_tree(roots, tree, tmp_path):
    Path("plan.toml").write_text(NGRAM)
    # With no prompt to spare, the warm-up takes one of these.
    Path("prompts.txt").write_text("\n".join(f"{word} " * 12 for word in ("one", "two", "three")))
    source = "--rehearse", "--root", roots(tree, patched=True), "--prompts", "prompts.txt"
    source += "--set", f"server.python={sooner_python(tmp_path)}"
    report = sweep(*source, "--", IN_PROCESS, "--enable-prefix-caching", *SMALL)
    assert [run["failure"] or run["window"]["doubt"] for run in report["runs"]] == [""] * 4
    row = rows(report)["ngram"]
    assert "--speculative-model '[ngram]'" in row["command"]
    assert 0 < row["acceptance"]["rate"] < 1
    assert (row["agreement"]["same"], row["figures"]["cached_share"]) == (3, 0)
    assert report["stand_in_kernels"]
    assert "say nothing about the card" in report["shown"]
    sequences = Path("sweeps/plan/runs/main/ngram/sequences.jsonl").read_text().splitlines()
    assert [len(one["tokens"]) - one["gen_start"] for one in map(json.loads, sequences)] == [32] * 3


@pytest.fixture
def image(docker):  # noqa: F811
    """Its own command speculates, so a baseline has to take that out."""
    tool("docker")
    write(Path("root", VLLM, "__init__.py"), "")
    write(Path("root", VLLM, "engine/arg_utils.py"), '"--speculative-config"')
    Path("root/usr/local/corex").symlink_to("corex-3.2.3")
    shutil.copy(fake_vllm.__file__, "root/serve.py")
    command = ["sh", "-c", 'exec "$@"', "sh"]  # As after a recipe's `source`.
    command += ["python3", "/serve.py", "--model", "/model", "--port", str(free_port())]
    command += ["--speculative-config", '{"method": "mtp", "num_speculative_tokens": 5}']
    import_runnable(docker, Path("root").absolute(), "served:1", [command_line(command)])
    write_reciter(Path("model"))
    return docker


@pytest.mark.thorough
def test_containers_are_smoke_tested_swept_and_removed_even_after_a_kill(image):
    source = ["--image", "docker-daemon:served:1", "--model", "model"]
    report = patcher_json("smoke", "--mtp", 2, *source)
    assert (outcomes(report)["mtp-baseline"], report["mtp"]["acceptance"]["rate"]) == (
        "passed",
        0.75,
    )

    report = sweep(
        *source, "--set", "workload.count=2", "--set", "server.stop_timeout=0", plan="mtp"
    )
    assert [len(row["acceptance"]["per_position"]) for row in report["variants"]] == [1, 2]
    assert [run["window"]["acceptance"] for run in report["runs"][::2]] == [None] * 3
    volume = f"--volume {Path('model').absolute()}:/model:ro"
    assert f"{volume} --entrypoint sh served:1 -c" in rows(report)["mtp-1"]["command"]
    assert image.containers.list(all=True) == []

    Path("plan.toml").write_text(NGRAM + "server.stop_timeout = 0")
    bystander = image.containers.run("served:1", detach=True, network_mode="host")
    process = in_background(*source, "--", "--quirk=mute")
    try:
        wait_for(lambda: len(image.api.containers()) == 2)
        process.kill()
        wait_for(lambda: len(image.api.containers(all=True)) == 1)
        assert [one["Id"] for one in image.api.containers()] == [bystander.id]
    finally:
        process.kill()
        process.wait()
        bystander.remove(force=True)
    shell = ["--set", 'server.command=["sh", "-c", "serve"]']
    assert "no flag can be added" in refusal(*source, *shell)
