"""Configs and tokenizers, as transformers 5 saves them, in the image's transformers 4."""

import json

import pytest
import transformers

from patcher.tree.abilities import QWEN3_5_ARCHITECTURES
from tests.overlays.folders import LOAD, LOADERS, save_with_5
from tests.servers import run_inside
from tests.support import copy_root, patcher, snapshot, write

READ_CONFIGS = """
import pickle, sys
from vllm.config import ModelConfig, ParallelConfig
from vllm.model_executor.models import ModelRegistry, registry

registry._run_in_subprocess = lambda function: function()  # Only to save time.
result = {}
for folder in sys.argv[1:]:
    model = ModelConfig(folder, folder, "auto", False, "auto", 0)
    config = pickle.loads(pickle.dumps(model.hf_config))
    repr(config)
    result[folder] = {
        "class": ModelRegistry.resolve_model_cls(config.architectures)[0].__name__,
        "attention_layers": model.get_num_attention_layers(ParallelConfig(1, 1)),
        "head_size": model.get_head_size(),
        "kv_heads": model.get_total_num_kv_heads(),
        "window": model.max_model_len,
        "dtype": model.dtype,
        **{name: getattr(config, name) for name in (
            "hidden_size", "vocab_size", "num_hidden_layers", "tie_word_embeddings",
            "rope_scaling", "rope_theta", "partial_rotary_factor")},
    }
"""


def expected_from(folder):
    """By transformers 5, the reference."""
    config = transformers.AutoConfig.from_pretrained(folder)
    text = config.get_text_config()
    return {
        "class": config.architectures[0].replace("ConditionalGeneration", "CausalLM"),
        "attention_layers": text.layer_types.count("full_attention"),
        "head_size": text.head_dim,
        "kv_heads": text.num_key_value_heads,
        "window": text.max_position_embeddings,
        "dtype": "torch.bfloat16",
        "hidden_size": text.hidden_size,
        "vocab_size": text.vocab_size,
        "num_hidden_layers": text.num_hidden_layers,
        "tie_word_embeddings": config.tie_word_embeddings,
        "rope_scaling": None,
        "rope_theta": text.rope_parameters["rope_theta"],
        "partial_rotary_factor": text.rope_parameters["partial_rotary_factor"],
    }


def test_the_engine_reads_what_transformers_5_does(roots, tree, tmp_path):
    kinds = ("Qwen3_5TextConfig", "Qwen3_5Config", "Qwen3_5MoeTextConfig", "Qwen3_5MoeConfig")
    for kind, architecture in zip(kinds, QWEN3_5_ARCHITECTURES, strict=True):
        config = getattr(transformers, kind)(architectures=[architecture], dtype="bfloat16")
        config.save_pretrained(tmp_path / kind)
    sparse = {"model_type": "qwen3_5_moe", "architectures": ["Qwen3_5MoeForCausalLM"]}
    sparse["text_config"] = {"num_hidden_layers": 8, "dtype": "bfloat16"}
    write(tmp_path / "sparse/config.json", json.dumps(sparse))
    expected = {str(folder): expected_from(folder) for folder in tmp_path.iterdir()}

    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    sparse["text_config"]["rope_parameters"] = {**yarn, "mrope_section": [11, 11, 10]}
    write(tmp_path / "yarn/config.json", json.dumps(sparse))
    scaled = {"window": 4 * 32768, "rope_scaling": {**yarn, "type": "yarn"}}
    expected[str(tmp_path / "yarn")] = {**expected[str(tmp_path / "sparse")], **scaled}
    assert run_inside(roots(tree, kernels=True, patched=True), READ_CONFIGS, *expected) == expected


def test_qwens_own_configs(roots, tree, qwen_files, tmp_path):
    for file in qwen_files.glob("*.config.json"):
        write(tmp_path / file.stem / "config.json", file.read_bytes())
    expected = {str(folder): expected_from(folder) for folder in tmp_path.iterdir()}
    assert {found["attention_layers"] for found in expected.values()} == {6, 10, 16}
    assert run_inside(roots(tree, kernels=True, patched=True), READ_CONFIGS, *expected) == expected


@pytest.fixture(scope="module")
def saved_by_5(tmp_path_factory):
    return save_with_5(tmp_path_factory.mktemp("tokenizers"))


@pytest.mark.parametrize("loader", LOADERS)
def test_folders_that_transformers_5_saved_load(roots, tree, saved_by_5, loader, tmp_path):
    home, expected = saved_by_5
    before = snapshot(home)
    root = copy_root(roots(tree), tmp_path / "root")
    others = ["--without", "transformers-auto"] if loader == "vllm" else []
    patcher("apply", "--root", root, *others)
    assert run_inside(root, LOADERS[loader] + LOAD, *home.iterdir()) == [expected] * 3
    assert snapshot(home) == before


def test_unpatched_they_do_not(roots, saved_by_5):
    errors = run_inside(roots(), LOADERS["transformers"] + LOAD, *sorted(saved_by_5[0].iterdir()))
    assert errors == ["AttributeError", "ValueError", "ValueError"]
