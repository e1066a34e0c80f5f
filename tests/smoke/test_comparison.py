"""`smoke --rehearse --compare`."""

import json

import pytest

from patcher.errors import CheckFailed, Inconclusive
from patcher.rehearsal.server import Rehearsal
from patcher.smoke.comparison import compare, require_no_worse
from patcher.smoke.launching import as_it_was
from patcher.smoke.results import REFUSED, Result
from tests.conftest import KITS
from tests.servers import IN_PROCESS, PARSERS
from tests.smoke.smoking import outcomes
from tests.support import VLLM, copy_root, patcher, replace_in, write

KINDS = ("fixed", "still_failing", "failing_differently", "broken", "not_compared")
ENDS = {
    "passed": {"status": "passed"},
    "500": {"status": "failed", "expected": "HTTP 200", "came": "HTTP 500: chat-0a1b2c"},
    "500 again": {"status": "failed", "expected": "HTTP 200", "came": "HTTP 500: chat-f9e8d7"},
    "400": {"status": "failed", "expected": "HTTP 200", "came": "HTTP 400: chat-0a1b2c"},
    "refused": {"status": "skipped", "reason": f"{REFUSED}images"},
    "too quick": {"status": "skipped", "reason": "the answer was whole before the drop"},
    "not run": {"status": "not run"},
}
CHAT = Result("chat", "scripted")


def compared(root, *options, status=0):
    words = "smoke", "--rehearse", "--compare", "--json", "--root", root
    return json.loads(patcher(*words, *options, status=status).stdout)


@pytest.mark.parametrize(
    ("before", "now", "kinds", "passes"),
    [
        ("passed", "passed", [], True),
        ("500", "passed", ["fixed"], True),
        ("500", "500 again", ["still_failing"], True),
        ("500", "400", ["still_failing", "failing_differently"], True),
        ("passed", "too quick", [], True),
        ("passed", "500", ["broken"], False),
        ("passed", "refused", ["broken"], False),
        ("refused", "500", ["broken"], False),
        ("not run", "500", ["not_compared"], False),
    ],
)
def test_only_a_failure_that_was_seen_before_is_excused(before, now, kinds, passes):
    results = [CHAT, Result("x", **ENDS[now])]
    found = compare([CHAT, Result("x", **ENDS[before])], results)
    assert [kind for kind in KINDS if getattr(found, kind) == ["x"]] == kinds
    if passes:
        require_no_worse(found, results)
    else:
        with pytest.raises(CheckFailed, match="failed: x"):
            require_no_worse(found, results)


def test_a_tree_that_never_started_excuses_nothing():
    now = [CHAT, Result("x", **ENDS["500"])]
    found = compare([Result("start", "failed")], now)
    assert (found.fixed, found.not_compared) == (["chat"], ["x"])


@pytest.mark.parametrize(("before", "broken"), [([], ["start"]), ([Result("start", "failed")], [])])
def test_a_tree_that_does_not_serve_now_never_passes(before, broken):
    now = [Result("start", "failed")]
    assert compare(before, now).broken == broken
    with pytest.raises(CheckFailed):
        require_no_worse(compare(before, now), now)


@pytest.mark.parametrize(("end", "error"), [("500", CheckFailed), ("refused", Inconclusive)])
def test_a_comparison_of_nothing_does_not_pass(end, error):
    results = [Result("x", **ENDS[end])]
    with pytest.raises(error):
        require_no_worse(compare(results, results), results)


def test_it_needs_a_rehearsal_of_a_patched_tree(roots):
    assert "has no receipt" in compared(roots(), status=2)["error"]["message"]
    assert "with --rehearse" in patcher("smoke", "--compare", "--url", "x", status=2).stderr


@pytest.mark.parametrize(("tree", "kept"), [("sandbox", 0), ("kit", 5)])
def test_the_old_tree_gets_the_flags_that_it_can_take(roots, tree, kept):
    ours = "--default-chat-template-kwargs", "{}", "--enable-chunked-prefill"
    plan = Rehearsal(roots(tree), arguments=[*PARSERS, *ours, "-tp", "2"])
    assert as_it_was(plan, plan.root, print).arguments == [*PARSERS[:kept], "-tp", "2"]


def test_and_keeps_chunked_prefill_where_that_works(sandbox):
    replace_in(sandbox / VLLM / "attention/ops/paged_attn.py", "if HAS_TRITON:", "if True:")
    plan = Rehearsal(sandbox, arguments=["--enable-chunked-prefill"])
    assert as_it_was(plan, plan.root, print).arguments == plan.arguments


SUITE = """
format = 1
[[check]]
name = "fatal"
step = [{ prompt = [1, 99_999_999], request.max_tokens = 4, expect.status = "4xx" }]
[[check]]
name = "version"
step = [{ get = "/version" }]
[[check]]
name = "nowhere"
step = [{ get = "/nowhere" }]
"""


def test_a_check_that_kills_the_old_tree_hides_no_later_one(roots, tmp_path):
    root = copy_root(roots(patched=True), tmp_path / "root")
    replace_in(root / VLLM / "entrypoints/openai/api_server.py", '"/version"', '"/gone"')
    suite = write(tmp_path / "suite.toml", SUITE)
    report = compared(root, "--suite", suite, "--skip", "log-*", "--", IN_PROCESS, status=1)
    found = report["comparison"]
    assert [found[kind] for kind in KINDS] == [["fatal"], ["nowhere"], [], ["version"], []]
    assert "version, which the patch has broken" in report["error"]["message"]


@pytest.mark.thorough
def test_a_model_that_needs_a_kernel_is_named_and_the_rest_is_rehearsed(roots, tmp_path):
    root = copy_root(roots("kit"), tmp_path / "root")
    model = root / VLLM / "model_executor/models/qwen3_5.py"
    loader = "\n\ndef load_weights(weights):\n    corex_gdn_decode.load(weights)\n"
    write(model, f"from vllm import corex_gdn_decode\n{model.read_text()}{loader}")
    patcher("apply", "--root", root)
    words = "smoke", "--rehearse", "--root", root, "--json", "--only", "chat", "--", IN_PROCESS
    report = json.loads(patcher(*words).stdout)
    assert report["needs_kernel"] == "corex_gdn_decode.so"
    assert outcomes(report) == {"chat": "scripted"}


@pytest.mark.thorough
@pytest.mark.parametrize("kit", KITS[1:2] or KITS, ids=lambda root: root.name)
def test_a_kits_own_model_answers_on_both_trees(kit, tmp_path):
    """One kit, since each takes a minute. tests/rehearsal/test_own_model.py takes the first."""
    root = copy_root(kit, tmp_path / "root")
    patcher("apply", "--root", root)
    report = compared(root, "--only", "chat,image")
    assert "needs_kernel" not in report
    assert outcomes(report)["chat"] == "scripted"
    assert outcomes({"checks": report["comparison"]["before"]})["chat"] == "scripted"
