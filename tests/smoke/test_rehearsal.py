"""The real thing: a tree's own server, on stand-in kernels."""

from tests.smoke.smoking import outcomes
from tests.support import patcher_json


def test_the_patched_tree_passes(roots, tree):
    root = roots(tree, patched=True)
    found = outcomes(patcher_json("smoke", "--rehearse", "--root", root, "--api-key", "any"))
    skipped = [name for name, status in found.items() if status == "skipped"]
    assert skipped == [
        "image",
        "image-content",
        "log-kernel-gdn",
        "log-kernel-moe",
        "log-kernel-fa2",
    ]
    assert (found["tools"], found["json-schema"]) == ("scripted", "passed")


def test_the_unpatched_tree_fails_with_its_cause(roots, tree):
    report = patcher_json("smoke", "--rehearse", "--root", roots(tree), status=1)
    assert outcomes(report) == {"start": "failed"}
    assert "unrecognized arguments: --reasoning-parser" in report["cause"][0]
    assert report["stand_in_kernels"]
