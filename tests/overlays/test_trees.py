"""The default overlays on whole trees: the sandbox and, where it is at hand, the vendor's."""

import difflib
import random
import shutil

import pytest

from patcher.rehearsal.environment import published_wheels, rehearsal_python
from patcher.rehearsal.sandbox import VENDOR_SITE
from patcher.targets import load_target
from patcher.traps.known import known_traps
from patcher.tree.abilities import MODEL_REGISTRY, QWEN3_5_ARCHITECTURES, SERVER_FLAGS, TOOL_PARSERS
from tests.reformatting import meaning, reformat
from tests.servers import run_inside
from tests.support import (
    TRANSFORMERS,
    VLLM,
    copy_root,
    patcher,
    patcher_json,
    refused,
    replace_in,
    snapshot,
    write,
)

MODEL = f"{VLLM}/model_executor/models/qwen3_5.py"


def vllm_facts(root):
    return patcher_json("detect", "--root", root)["installations"][0]


def states(report):
    return {overlay["name"]: overlay["state"] for overlay in report["overlays"]}


def edited(report):
    return [file["path"][1:] for file in report["files"] if file["action"] == "edited"]


@pytest.mark.parametrize("kernels", [False, True], ids=["stock", "kernels"])
@pytest.mark.parametrize("newline", [b"\n", b"\r\n"], ids=["LF", "CRLF"])
def test_the_whole_cycle(roots, tree, newline, kernels, tmp_path):
    vendors = roots(tree, kernels=kernels, newline=newline)
    root = copy_root(vendors, tmp_path / "root")
    original = snapshot(root)

    facts = patcher_json("detect", "--root", root)
    assert (facts["target"], len(facts["kernels"])) == ("corex", 6 if kernels else 0)
    patcher("verify", "--root", root, status=1)
    assert "+from vllm._overlays" in patcher("apply", "--dry-run", "--root", root).stdout
    assert snapshot(root) == original

    report = patcher_json("apply", "--target", "corex", "--root", root)
    assert states(report)["qwen3-5-model"] == ("needless" if kernels else "applied")
    assert report["unservable"] == []
    assert not any(check["not_checked"] for check in report["checks"] if check["name"] != "imports")
    for path in edited(report):
        before, after = ((top / path).read_bytes().splitlines(True) for top in (vendors, root))
        changes = difflib.SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
        new = [line for tag, _, _, c, d in changes if tag != "equal" for line in after[c:d]]
        assert 0 < len(new) <= 30
        assert {line.endswith(b"\r\n") for line in new} == {before[0].endswith(b"\r\n")}
    if kernels:
        guarded = {f"{VLLM}/{name}" for name in load_target("corex").protect.guarded}
        assert not guarded & set(edited(report))

    patcher("verify", "--root", root)
    assert patcher_json("apply", "--root", root)["changed"] == []
    patcher("revert", "--root", root)
    assert snapshot(root) == original


@pytest.mark.parametrize("seed", range(3))
def test_reformatting_changes_no_edits_outcome(roots, tree, seed, tmp_path):
    expected = roots(tree, kernels=True, patched=True)
    root = copy_root(roots(tree, kernels=True), tmp_path / "root")
    plain = patcher_json("apply", "--dry-run", "--root", root)
    draw = random.Random(seed)
    for path in edited(plain):
        write(root / path, reformat((root / path).read_bytes(), draw))
    original = snapshot(root)

    report = patcher_json("apply", "--root", root)
    assert (report["overlays"], report["files"]) == (plain["overlays"], plain["files"])
    for path in edited(report):
        assert meaning((root / path).read_bytes()) == meaning((expected / path).read_bytes())
    assert patcher_json("apply", "--root", root)["changed"] == []
    patcher("revert", "--root", root)
    assert snapshot(root) == original


def test_detect_finds_each_trap_and_what_the_patch_changes(roots, tree):
    before, after = (vllm_facts(roots(tree, kernels=True, patched=done)) for done in (False, True))
    assert {trap["name"]: trap["mended_by"] for trap in before["traps"]} == dict.fromkeys(
        known_traps()
    )
    assert {trap["name"]: trap["mended_by"] for trap in after["traps"]}["v5-tokenizer"]
    assert before["abilities"] == {
        "qwen3_5_architectures": [],
        "qwen3_5_model": None,
        "qwen3_5_configs": [],
        "tool_parsers": ["hermes", "internlm", "llama3_json", "mistral"],
        "reasoning_parser": False,
        "reasoning_parsers": [],
        "speculative_config": False,
        "broken_registry_entries": [],
    }
    assert after["abilities"]["qwen3_5_architectures"] == list(QWEN3_5_ARCHITECTURES)
    assert after["abilities"]["qwen3_5_model"] == "vendor"
    assert not any(trap["avoided_by"] for trap in after["traps"])
    assert "qwen3_coder" in after["abilities"]["tool_parsers"]
    assert after["abilities"]["reasoning_parser"]
    assert after["abilities"]["reasoning_parsers"] == ["qwen3"]


def test_the_vendors_own_traps_are_not_found_upstream(roots):
    found = {trap["name"] for trap in vllm_facts(published_wheels(print))["traps"]}
    own = {"prefix-attention", "empty-logits", "block-copy", "fused-moe", "large-heads"}
    assert set(known_traps()) - found == {*own, "idle-broadcast"}


def test_a_renamed_block_manager_is_mended_but_gets_no_model(sandbox):
    """As in 0.6.3.post1."""
    core = sandbox / VLLM / "core"
    (core / "block_manager_v2.py").rename(core / "block_manager.py")
    replace_in(core / "block_manager.py", "BlockSpaceManagerV2", "SelfAttnBlockSpaceManager")
    listed = patcher_json("apply", "--dry-run", "--root", sandbox)
    found = [
        states(listed)[name] for name in ("poisoned-prefix-cache", "endless-swap", "qwen3-5-model")
    ]
    assert found == ["applied", "applied", "skipped"]


def test_without_a_model_nothing_is_registered(sandbox):
    registry = (sandbox / VLLM / MODEL_REGISTRY).read_bytes()
    output = patcher("apply", "--root", sandbox, "--without", "qwen3-5-model").stdout
    assert "Qwen3.5 can't be served yet" in output
    assert (sandbox / VLLM / MODEL_REGISTRY).read_bytes() == registry


def test_only_classes_that_exist_are_registered(sandbox):
    write(sandbox / MODEL, "class Qwen3_5ForCausalLM: pass\n# class Qwen3_5MoeForCausalLM\n")
    report = patcher_json("apply", "--root", sandbox)
    assert report["unservable"] == list(QWEN3_5_ARCHITECTURES[2:])
    assert "Qwen3_5Moe" not in (sandbox / VLLM / MODEL_REGISTRY).read_text()


def test_an_entry_that_a_script_left_dangling_is_reported_and_overridden(sandbox):
    entry = '"Qwen3_5ForCausalLM": ("gone", "Qwen3_5ForCausalLM"), "AquilaModel"'
    replace_in(sandbox / VLLM / MODEL_REGISTRY, '"AquilaModel"', entry)
    assert vllm_facts(sandbox)["abilities"]["broken_registry_entries"] == ["Qwen3_5ForCausalLM"]
    write(sandbox / MODEL, "class Qwen3_5ForCausalLM: pass\n")
    patcher("apply", "--root", sandbox)
    program = """
from vllm import ModelRegistry
result = ModelRegistry.models["Qwen3_5ForCausalLM"].load_model_cls().__module__"""
    assert run_inside(sandbox, program) == "vllm.model_executor.models.qwen3_5"


def test_a_model_that_another_package_defines_is_registered(sandbox):
    write(sandbox / VLLM / "../theirs.py", "class Qwen3_5MoeForCausalLM: pass\n")
    write(sandbox / MODEL, "from theirs import Qwen3_5MoeForCausalLM\n")
    assert patcher_json("apply", "--root", sandbox)["unservable"] == list(QWEN3_5_ARCHITECTURES[:2])


def test_the_vendors_configs_stay_in_charge_and_our_parsers_take_over(sandbox):
    parser = (
        "@ToolParserManager.register_module(['qwen3_coder', 'qwen3_xml'])\nclass Theirs: pass\n"
    )
    write(sandbox / VLLM / TOOL_PARSERS / "theirs.py", parser)
    replace_in(
        sandbox / VLLM / TOOL_PARSERS / "__init__.py", "__all__", "from . import theirs\n__all__"
    )
    replace_in(sandbox / VLLM / SERVER_FLAGS, "--max-log-len", "--reasoning-parser")
    listing = sandbox / TRANSFORMERS / "models/auto/configuration_auto.py"
    replace_in(listing, '("qwen3", "Qwen3Config")', '("qwen3_5", "A"), ("qwen3_5_moe", "B")')
    for name in ("qwen3_5", "qwen3_5_moe"):
        write(sandbox / TRANSFORMERS / f"models/{name}/__init__.py", "")
    found = states(patcher_json("apply", "--root", sandbox))
    assert found["qwen3-tool-parser"] == found["qwen3-reasoning-parser"] == "applied"
    assert found["qwen3-5-config"] == "needless"


def test_a_root_without_transformers(sandbox):
    shutil.rmtree(sandbox / "usr/local/lib")
    report = patcher_json("apply", "--root", sandbox)
    assert states(report)["transformers-auto"] == "skipped"
    assert "the root has no transformers" in patcher("verify", "--root", sandbox).stdout


def test_an_overlay_that_others_require_cannot_be_left_out(sandbox):
    message = refused(sandbox, "apply", "--without", "qwen3-output", status=2)
    assert "requires qwen3-output" in message
    step = message.partition("add `")[2].partition("`")[0].split()
    patcher("apply", "--dry-run", "--root", sandbox, "--without", "qwen3-output", *step)


def test_our_model_is_skipped_with_what_it_builds_on_unless_it_is_asked_for(sandbox):
    words = "apply", "--root", sandbox, "--dry-run", "--without", "poisoned-prefix-cache"
    assert "requires poisoned" in patcher(*words, "--with", "qwen3-5-model", status=2).stderr
    states = {overlay["name"]: overlay["state"] for overlay in patcher_json(*words)["overlays"]}
    assert states["qwen3-5-model"] == "skipped"


def test_the_patched_transformers_loads_in_a_real_interpreter(roots, tree, tmp_path):
    """vLLM's own modules need the card's library, which the sandbox only has a placeholder for."""
    root = copy_root(roots(tree, patched=True), tmp_path / "root")
    for placeholder in [*root.glob(f"{VENDOR_SITE}/torch*"), *root.glob(f"{VENDOR_SITE}/triton*")]:
        shutil.rmtree(placeholder)
    report = patcher_json("verify", "--root", root, "--python", rehearsal_python(print))
    loading = report["checks"][-1]
    assert loading["passed"] == 5
    assert {item["problem"] for item in loading["not_checked"]} == {"the root has no ixformer"}
