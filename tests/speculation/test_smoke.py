"""`smoke --mtp`, against a server whose faults can be chosen."""

import contextlib
import json
import threading

import pytest

from patcher.speculation import scraping
from tests.servers import IN_PROCESS
from tests.smoke.smoking import outcomes
from tests.speculation import fake_vllm
from tests.speculation.reciter import write_reciter
from tests.support import patcher, patcher_json, write

pytestmark = pytest.mark.slow
CHECKS = ("acceptance", "greedy", "penalty", "tools", "sampled")


@contextlib.contextmanager
def serving(*quirks, tokens=2, model="/nowhere"):
    config = json.dumps({"num_speculative_tokens": tokens})
    flags = [
        "--speculative-config",
        config,
        "--model",
        str(model),
        *(f"--quirk={q}" for q in quirks),
    ]
    with fake_vllm.Server(fake_vllm.parse(flags)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.url
        server.shutdown()


def smoke(*arguments, quirks=(), both=(), status=0, **server):
    with serving(*both, tokens=0) as baseline, serving(*quirks, *both, **server) as url:
        words = ["smoke", "--mtp", 2, "--url", url, "--baseline", baseline, *arguments]
        report = patcher_json(*words, status=status)
    return report | {check["name"]: check for check in report["checks"]}


def failed(report):
    return [name for name, status in outcomes(report).items() if status == "failed"]


def test_a_sound_server_passes_exactly_on_the_floor_and_deep_settings_are_marked(tmp_path):
    report = smoke("--floor", 0.75, model=write_reciter(tmp_path))
    assert [outcomes(report)[f"mtp-{name}"] for name in ("baseline", *CHECKS)] == ["passed"] * 6
    assert (report["mtp"]["depth"], report["mtp"]["exploratory"]) == (1, True)
    assert report["mtp-acceptance"]["reason"].startswith(
        "75.0% accepted; by position 75% 75%; expl"
    )
    assert failed(smoke("--floor", 0.7501, status=1)) == ["mtp-acceptance"]
    write(tmp_path / "config.json", '{"text_config": {"num_nextn_predict_layers": 2}}')
    assert smoke("--checkpoint", tmp_path)["mtp"]["exploratory"] is False


@pytest.mark.parametrize(
    ("quirk", "checks", "came"),
    [
        ("rejecting", ["acceptance"], "0.0% accepted"),
        ("idle", ["acceptance"], "none were counted"),
        ("wrong", ["greedy", "penalty", "tools"], "from token 3 on, which was at least 2.300"),
        ("wrong-penalty", ["penalty"], "from token 3 on"),
        ("wrong-tools", ["tools"], "from token 3 on"),
        ("wrong-sampling", ["sampled"], "from token 3 on"),
        ("deaf-to-top-k", ["sampled"], "behind"),
    ],
)
def test_each_fault_fails_its_own_checks(quirk, checks, came):
    report = smoke(quirks=[quirk], status=1)
    assert failed(report) == [f"mtp-{name}" for name in checks]
    assert came in report[f"mtp-{checks[0]}"]["came"]


def test_an_old_engine_is_kept_at_work_until_it_publishes_its_rate():
    assert smoke(quirks=["old"])["mtp-acceptance"]["reason"] == "50.0% accepted"


def test_a_near_tie_is_no_fault():
    assert (
        "3 parted from the baseline at a near tie" in smoke(quirks=["tie"])["mtp-greedy"]["reason"]
    )
    assert "mtp-greedy" in failed(smoke("--near-tie", 0.001, quirks=["tie"], status=1))


def test_garbage_fails_even_where_the_baseline_agrees_unless_the_weights_are_random():
    assert outcomes(smoke(both=["noise"], status=1)) == {"mtp-baseline": "failed"}
    assert failed(smoke("--random-weights", both=["noise"])) == []
    assert failed(smoke("--random-weights", both=["noise"], quirks=["wrong-sampling"], status=1))
    with serving("noise") as url:
        report = patcher_json("smoke", "--mtp", 2, "--url", url, status=1)
    assert failed(report) == [f"mtp-{name}" for name in CHECKS[1:]]


@pytest.mark.parametrize(("quirk", "reason"), [("foreign", "foreign traffic"), ("reset", "reset")])
def test_a_reset_counter_or_foreign_traffic_is_inconclusive(monkeypatch, quirk, reason):
    monkeypatch.setattr(scraping, "LAG_S", 0)
    with serving(quirk) as url:
        assert reason in patcher("smoke", "--mtp", 2, "--url", url, status=5).stderr


def test_a_server_that_drafts_otherwise_than_asked_fails(tmp_path):
    assert smoke(tokens=3, status=1)["mtp-acceptance"]["came"] == "counters for 3"
    assert "started without MTP" in smoke(tokens=0, status=1)["mtp-acceptance"]["came"]
    write(tmp_path / "config.json", "{}")
    report = smoke(tokens=0, model=tmp_path, status=1)
    assert "The checkpoint has no MTP" in report["mtp-acceptance"]["came"]
    with serving() as url:
        report = patcher_json("smoke", "--mtp", 2, "--url", url, "--baseline", url, status=1)
    assert outcomes(report) == {"mtp-baseline": "failed"}


def test_a_tree_or_a_checkpoint_without_mtp_is_named_before_any_start(roots, tree, tmp_path):
    words = ["smoke", "--mtp", 1, "--rehearse", "--root"]
    model = write_reciter(tmp_path / "model")
    assert "The tree has no MTP" in patcher(*words, roots(tree), "--model", model, status=3).stderr
    write(tmp_path / "new/vllm/__init__.py", "")
    write(tmp_path / "new/vllm/engine/arg_utils.py", 'add("--speculative-config")')
    words.append(tmp_path / "new")
    assert "The checkpoint has no MTP" in patcher(*words, status=2).stderr
    write(model / "config.json", '{"mtp_num_hidden_layers": 0}')
    (model / "model.safetensors").unlink()
    assert "The checkpoint has no MTP" in patcher(*words, "--model", model, status=2).stderr


@pytest.mark.thorough
def test_a_rehearsal_starts_both_servers_and_makes_allowance_for_a_test_model(
    roots, tree, tmp_path
):
    source = "--root", roots(tree, patched=True), "--model", write_reciter(tmp_path, first="\x80")
    ran = patcher("smoke", "--json", "--mtp", 2, "--rehearse", *source, "--", IN_PROCESS)
    report = json.loads(ran.stdout)
    assert [outcomes(report)[f"mtp-{name}"] for name in ("baseline", *CHECKS)] == ["passed"] * 6
    assert "isn't prose" in report["checks"][0]["reason"]
    assert report["mtp"]["acceptance"]["accepted_at"] == [39, 39]  # As vLLM 0.32.0 counts them.


@pytest.mark.parametrize("baseline", ["", "ftp://127.0.0.1"])
def test_a_baseline_that_is_no_url_is_refused_by_its_name(baseline):
    with serving() as url:
        ran = patcher("smoke", "--mtp", 2, "--url", url, "--baseline", baseline, status=2)
    assert "--baseline is not like" in ran.stderr
