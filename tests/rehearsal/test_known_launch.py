"""The launch that others got working on the card, with a shrunken Qwen3.6-35B-A3B."""

import json

import pytest

from tests.launch.miniature import KNOWN
from tests.rehearsal.qwen_folders import qwen_folder
from tests.smoke.smoking import outcomes
from tests.support import patcher

pytestmark = pytest.mark.thorough
FLAGS = KNOWN.partition("--model /model")[2].split()


@pytest.fixture
def smoke(roots, tree, qwen_files, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_ENGINE_ITERATION_TIMEOUT_S", "3600")
    model = qwen_folder(tmp_path / "model", qwen_files)
    command = ("smoke", "--rehearse", "--root", roots(tree, patched=True), "--model", model)

    def run(*options):
        return outcomes(json.loads(patcher(*command, "--shrink", "--json", *options).stdout))

    return run


def test_it_starts_and_answers_on_four_ranks(smoke):
    found = smoke("--only", "chat", "--only", "log-*", "--", *FLAGS)
    assert found["chat"] == "scripted"


def test_the_whole_suite_passes_on_one_rank_with_a_short_window(smoke):
    """The launch as it stands would take many minutes on a few cores."""
    shorter = ("--max-model-len", "4096", "--max-num-batched-tokens", "512")
    found = smoke("--", *FLAGS, "-tp", "1", *shorter)
    skipped = {name for name, status in found.items() if status == "skipped"}
    assert skipped - {"image"} == {"choices", "log-kernel-gdn", "log-kernel-moe", "log-kernel-fa2"}
    assert (found["tools"], found["json-schema"]) == ("scripted", "passed")
