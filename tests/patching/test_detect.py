import shutil

import pytest

from tests.support import TRANSFORMERS, VLLM, patcher_json, refused, write


def detect(toy):
    return patcher_json("detect", "--root", toy.root)


def test_one_tree_behind_two_links(toy):
    facts = detect(toy)
    vllm, transformers = facts["installations"]
    assert (facts["target"], facts["python"], facts["kernels"]) == ("corex", "3.10", [])
    assert (vllm["path"], vllm["version"]) == (f"/{VLLM}", "0.6.3")
    for lib in ("lib", "lib64"):
        assert f"/usr/local/corex/{lib}/python3/dist-packages/vllm" in vllm["reached_as"]
    assert (transformers["path"], transformers["version"]) == (f"/{TRANSFORMERS}", "4.51.3")


def test_every_real_installation(toy):
    sdk = toy.root / "usr/local/corex-3.2.3"
    (sdk / "lib").unlink()
    shutil.copytree(sdk / "lib64", sdk / "lib")
    write(toy.vllm.parent / "transformers/__init__.py", '__version__ = "4.55.3"\n')
    found = [(item["package"], item["version"]) for item in detect(toy)["installations"]]
    assert found == [("vllm", "0.6.3")] * 2 + [("transformers", v) for v in ("4.55.3", "4.51.3")]


def test_the_distributions_version_names_the_vendor(toy):
    write(toy.vllm.parent / "vllm-0.6.3+corex.3.2.3.dist-info/METADATA", "")
    write(toy.vllm.parent / "torch-2.1.0+corex.3.2.3.dist-info/METADATA", "")
    facts = detect(toy)
    assert "version 0.6.3+corex.3.2.3" in facts["evidence"]
    assert facts["versions"] == {"torch": "2.1.0+corex.3.2.3"}


@pytest.mark.parametrize(
    "kernel",
    [
        f"{VLLM}/corex_gdn.so",
        f"{VLLM}/model_executor/layers/deep/corex_moe.py",
        f"{VLLM.removesuffix('/vllm')}/corex_fa2.py",
        "usr/local/corex-3.2.3/lib64/libcorex_fa2.so",
    ],
)
def test_kernels_are_found_wherever_they_are(toy, kernel):
    write(toy.root / kernel, "")
    write(toy.vllm / "__pycache__/corex_gdn.cpython-310.pyc", "")
    assert detect(toy)["kernels"] == [f"/{kernel}"]


def test_no_vendor_code_runs(toy):
    for file in toy.root.rglob("__init__.py"):
        write(file, f"open({str(toy.root / 'ran')!r}, 'w')\n")
    refused(toy.root, "detect", status=0)
    toy.apply()
    assert not (toy.root / "ran").exists()


def test_the_state_of_the_patch(toy):
    states = [detect(toy)["state"]]
    toy.apply()
    states.append(detect(toy)["state"])
    write(toy.vllm / "server.py", "")
    states.append(detect(toy)["state"])
    assert states == ["unpatched", "patched", "changed since the patch"]
