"""Forks to which a vendor has brought Qwen3.5, whole or in part."""

import pytest

from tests.image import making
from tests.releases.wheels import SITE
from tests.support import patcher, patcher_json, replace_in, write

FLAGS = ("--default-chat-template-kwargs", "--generation-config", "--override-generation-config")
WHOLE = {
    "__init__.py": "",
    "_C.so": "Kernels.",
    "engine/arg_utils.py": f"FLAGS = {FLAGS}\n",
    "model_executor/models/registry.py": (
        '_VLLM_MODELS = {"Qwen3_5ForConditionalGeneration": ("qwen3_5", "Model")}\n'
    ),
    "model_executor/models/qwen3_5.py": "class Model: ...\n",
    "reasoning/__init__.py": '_REASONING_PARSERS_TO_REGISTER = {"qwen3": ("qwen3", "Parser")}\n',
    "reasoning/abs_reasoning_parsers.py": "class ReasoningParserManager: ...\n",
    "reasoning/qwen3.py": "is_content = end_token not in model_output\n",
    "tool_parsers/__init__.py": (
        '_TOOL_PARSERS_TO_REGISTER = {"qwen3_coder": ("a", "A"), "qwen3_xml": ("b", "B")}\n'
    ),
    "tool_parsers/abstract_tool_parser.py": "class ToolParserManager: ...\n",
    "transformers_utils/config.py": "import json\n\n_CONFIG_REGISTRY = {}\n",
}


@pytest.fixture
def root(tmp_path):
    for name, text in WHOLE.items():
        write(tmp_path / "root" / SITE / "vllm" / name, text)
    assert patcher_json("verify", "--root", tmp_path / "root")["needs_nothing"]
    return tmp_path / "root"


def needs_something(root):
    return "not patched" in patcher("verify", "--root", root, status=1).stderr


def test_a_model_that_is_only_named_is_not_enough(root):
    (root / SITE / "vllm/model_executor/models/qwen3_5.py").unlink()
    assert needs_something(root)


def test_a_parser_that_would_miss_the_models_reasoning_is_not_enough(root):
    parser = root / SITE / "vllm/reasoning/qwen3.py"
    replace_in(parser, "end_token", "start_token not in model_output or end_token")
    assert needs_something(root)


def test_a_config_that_neither_package_has_is_supplied(root):
    write(root / SITE / "transformers/__init__.py", "")
    write(root / SITE / "transformers/configuration_utils.py", "class PretrainedConfig: ...\n")
    overlays = patcher_json("apply", "--root", root, "--dry-run")["overlays"]
    assert "qwen3-5-config" in [item["name"] for item in overlays if item["state"] == "applied"]


def test_an_image_that_needs_nothing_is_still_compared_with_its_base(root, tmp_path):
    below = making.layer_of(root)
    base = making.layout(tmp_path / "base", below)
    kernels = making.layer(making.file(f"{SITE}/vllm/_C.so", "Others."))
    image = making.layout(tmp_path / "image", below, kernels)
    assert "is sealed" in patcher("verify", "--image", image, "--base", base, status=1).output


def test_loading_is_not_passed_over_in_silence(root):
    assert "none was loaded" in patcher("verify", "--root", root, "--import").stdout


def test_a_tree_of_two_vendors_that_needs_nothing_verifies(root):
    for package in ("vllm_ascend", "torch_mlu"):
        write(root / SITE / package / "__init__.py", "")
    assert patcher_json("apply", "--root", root, "--target", "ascend")["needs_nothing"]
    assert patcher_json("verify", "--root", root)["needs_nothing"]
