"""Whatever harmless change a tree has, `apply` refuses it untouched, or the server answers."""

import os
import random
import re

import pytest
from click.testing import CliRunner

from patcher.cli import main
from tests.kits import harmless
from tests.overlays.conversations import PROSE, REPLIES, TOOLS, both_ways
from tests.servers import IN_PROCESS, PARSERS, started
from tests.support import VLLM, copy_root, patcher, snapshot

SEEDS = range(int(os.environ.get("PATCHER_TEST_SEEDS", "2")))


def is_accepted(root):
    before = snapshot(root / VLLM)
    result = CliRunner().invoke(main, ["apply", "--root", str(root)], catch_exceptions=False)
    assert result.exit_code in (0, 3), result.output
    if result.exit_code == 0:
        patcher("revert", "--root", root)
    assert snapshot(root / VLLM) == before
    return result.exit_code == 0


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.thorough] * bool(seed)) for seed in SEEDS]
)
def test_it_refuses_or_serves(roots, seed, tmp_path, monkeypatch):
    """A server is slow to start, so it is given all the changes that were accepted at once."""
    monkeypatch.setattr("patcher.patching.patch.next_step", lambda *unused: "")  # It plans again.
    root, patched = copy_root(roots("kit"), tmp_path / "root"), roots("kit", patched=True)
    ours = [*(patched / VLLM / "_overlays").rglob("*.py"), patched / ".patcher/receipt.json"]
    words = {word for file in ours for word in re.findall(r"\w+", file.read_text())}
    tree, kept = harmless.Tree(root / VLLM, words, random.Random(seed)), []
    for kind in harmless.KINDS * (2 if seed else 1):
        what, undo = tree.change(kind)
        if is_accepted(root):
            kept.append(what)
        else:
            print("Refused:", what)
            undo()
    print("Kept:", *kept, sep="\n  ")
    assert len(kept) >= len(harmless.KINDS) // 2

    patcher("apply", "--root", root)
    flags = (*PARSERS, IN_PROCESS, "--enable-chunked-prefill", "--enable-prefix-caching")
    with started(tmp_path, root, *flags, replies=REPLIES) as server:
        assert both_ways(server, "[prose]")["content"] == PROSE
        assert both_ways(server, "[held in tags]", tools=TOOLS, tool_choice="required")[
            "tool_calls"
        ]
        assert len(server.answer("[prose]", n=2, temperature=1)["choices"]) == 2
        body = {"model": "llm", "prompt": "Once", "max_tokens": 4, "ignore_eos": True}
        for stream in (False, True):
            answer = server.http.post("/v1/completions", json={**body, "stream": stream})
            assert '"finish_reason":"length"' in answer.text
