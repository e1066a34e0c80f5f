"""Whose tree it is, and what follows from that."""

import base64
import hashlib

import pytest

from patcher.targets import all_targets
from tests.patching.roots import SITE, distribution, lay, package, plugin, vllm
from tests.support import patcher, patcher_json, refused, snapshot, write

STOCK = vllm(version="0.11.0")
IMPORTS = "try:\r\n    from lmslim import quant_ops\r\nexcept Exception:\r\n    pass\r\n"
TREES = [
    ("ascend", "plugin vllm_ascend", STOCK | plugin("vllm_ascend")),
    ("corex", "plugin vllm_iluvatar", STOCK | plugin("vllm_iluvatar")),
    ("corex", "version 0.11.2+corex.4.4.0", vllm(version="0.11.2+corex.4.4.0")),
    ("dcu", "version 0.9.2+das.opt1.dtk25041", vllm(version="0.9.2+das.opt1.dtk25041")),
    ("dcu", "vLLM imports lmslim", vllm() | {"{}/vllm/_custom_ops.py": IMPORTS}),
    ("dcu", "/opt/dtk", vllm(version="0.9.2+rocm613") | {"opt/dtk/env.sh": ""}),
    ("gaudi", "version 0.8.5+g1a2b.gaudi121", vllm(version="0.8.5+g1a2b.gaudi121")),
    ("gaudi", f"/{SITE}/README_GAUDI.md", vllm() | {"{}/README_GAUDI.md": ""}),
    ("gaudi", "is_fake_hpu in __init__.py", vllm() | {"{}/vllm/__init__.py": "is_fake_hpu = 0\n"}),
    ("kunlun", "package kunlun_ops", STOCK | package("kunlun_ops")),
    ("maca", "torch 2.6.0+metax3.2", STOCK | distribution("torch", "2.6.0+metax3.2")),
    ("mlu", "package torch_mlu", STOCK | package("torch_mlu")),
    ("musa", "plugin vllm_musa", vllm() | plugin("vllm_musa")),
    ("rocm", f"/{SITE}/vllm/_rocm_C.abi3.so", STOCK | {"{}/vllm/_rocm_C.abi3.so": ""}),
    ("rocm", f"/{SITE}/ROCm_performance.md", vllm() | {"{}/ROCm_performance.md": ""}),
    ("rocm", "LLMM_Silu in _custom_ops.py", vllm() | {"{}/vllm/_custom_ops.py": "LLMM_Silu = 0\n"}),
    ("rocm", "version 0.9.2+gfx906", vllm(version="0.9.2+gfx906")),
]


@pytest.fixture
def root(toy):
    return toy.folder / "other"


def detect(root, *flags):
    return patcher_json("detect", "--root", root, *flags)


def test_each_target_is_tried():
    assert {name for name, _, _ in TREES} == set(all_targets()) - {"generic"}


@pytest.mark.parametrize(("name", "mark", "files"), TREES, ids=[tree[1] for tree in TREES])
def test_a_vendors_tree_is_recognised_patched_and_restored(toy, root, name, mark, files):
    before = snapshot(lay(root, files))
    report = patcher_json("apply", "--root", root, toy.greeting)
    assert (report["target"], report["evidence"]) == (name, [mark])
    assert [found["target"] for found in report["candidates"]] == [name]
    assert patcher_json("verify", "--root", root)["target"] == name
    patcher("revert", "--root", root)
    assert snapshot(root) == before


def test_what_a_stock_vllm_has_is_no_mark(root):
    usual = {
        "{}/vllm/platforms/rocm.py": "import aiter\n",
        "{}/vllm/worker/hpu_worker.py": "import vllm_hpu_extension\n",
        "{}/vllm/_custom_ops.py": "# import ixformer\nimport lightopt\ndef LLMM1(): ...\n",
        "{}/vllm/worker/multi_step_hpu_worker.py": "",
        "{}/requirements-hpu.txt": "",
        "{}/Dockerfile.rocm": "",
        "{}/csrc/rocm/attention.cu": "",
        "opt/rocm/bin/hipcc": "",
        "dev/kfd": "",
    }
    facts = detect(lay(root, STOCK | package("triton") | usual))
    assert (facts["target"], facts["candidates"]) == ("generic", [])


def test_a_mark_on_vllm_outweighs_one_elsewhere_in_the_root(root):
    lay(root, STOCK | plugin("vllm_metax") | {"opt/dtk/env.sh": ""})
    lay(root, package("torch_npu"), "opt/conda/envs/other/lib/python3.9/site-packages")
    assert detect(root)["target"] == "maca"
    shown = patcher("detect", "--root", root).stdout
    assert "Huawei Ascend, target ascend (package torch_npu)" in shown


def test_rivals_are_named_and_one_must_be_chosen(toy, root):
    lay(root, STOCK | plugin("vllm_metax") | plugin("vllm_ascend"))
    facts = detect(root)
    assert (facts["target"], len(facts["candidates"])) == (None, 2)
    message = refused(root, "apply", toy.greeting)
    assert "maca (plugin vllm_metax)" in message
    assert "--target ascend or --target maca" in message

    patcher("apply", "--root", root, "--target", "maca", toy.greeting)
    assert detect(root)["target"] == "maca"
    assert patcher_json("apply", "--root", root, toy.greeting)["changed"] == []


def test_a_target_that_was_named_for_an_unmarked_tree_stands(toy, root):
    patcher("apply", "--root", lay(root, STOCK), "--target", "corex", toy.greeting)
    assert patcher_json("apply", "--root", root, toy.greeting)["target"] == "corex"


def test_a_target_that_contradicts_the_tree(toy):
    message = refused(toy.root, "apply", "--target", "ascend", toy.greeting)
    assert "The target is ascend, but this tree has none of its marks" in message
    assert "Use --target corex" in message


def test_generic_keeps_a_vendors_files_sealed(toy):
    kernel = toy.add_kernels()
    edit = '{"model_executor/models/corex_gdn.py": [AddImport("import sys")]}'
    assert "sealed" in refused(toy.root, "apply", "--target=generic", toy.overlay("rash", edit))
    toy.run("apply", "--target=generic", toy.greeting)
    kernel.write_text("another")
    assert "libcorex_gdn.so has changed" in toy.run("verify", status=1).stderr


@pytest.mark.parametrize("name", ["vllm_ascend", "unheard_of"])
def test_any_platform_plugin_is_sealed_and_hashed(toy, root, name):
    lay(root, STOCK | plugin(name, "src/plugin") | {"{}/plugin.pth": "/src/plugin\n"})
    (root / SITE / "vllm/hook.py").symlink_to(f"/src/plugin/{name}/__init__.py")
    rash = toy.overlay("rash", '{"hook.py": [AddImport("import sys")]}')
    assert "sealed" in refused(root, "apply", rash)

    report = patcher_json("apply", "--root", root, toy.greeting)
    assert report["plugins"] == [
        {"name": "card", "package": name, "version": "1.0", "site": f"/{SITE}"}
    ]
    write(root / f"src/plugin/{name}/_ops.so", "another")
    assert "_ops.so has changed" in patcher("verify", "--root", root, status=1).stderr


def test_a_vllm_that_a_plugin_installed_and_altered(toy, root):
    def row(name):
        digest = hashlib.sha256(STOCK[f"{{}}/{name}"].encode()).digest()
        return f"{name},sha256={base64.urlsafe_b64encode(digest).decode().rstrip('=')},9\r\n"

    record = row("vllm/server.py") + row("vllm/llama.py") + 'vllm/x.pyc,,\r\n"vllm/\0\r\n'
    lay(root, vllm() | distribution("vllm_musa", "0.28.0", RECORD=record))
    write(root / SITE / "vllm/llama.py", "class Llama: ...\n")
    patcher("apply", "--root", root, toy.greeting)
    [found] = detect(root)["installations"]
    assert (found["distribution"], found["version"]) == ("vllm_musa", "0.6.3")
    assert found["differs_from_record"] == ["llama.py"]  # And not the file that we edited.
