"""The built-in recipes serve several sequences, except with a model that may take only one."""

import json

import pytest
import yaml

from patcher.argv import value_of
from patcher.extensions import RECIPES, built_in
from patcher.image.recipe_file import load_recipe
from tests.image import making
from tests.image.bases import SITE, runnable_layout
from tests.image.small import SERVER, toml
from tests.support import patcher, patcher_json, write

SEQUENCES = "--max-num-seqs"


def recipe_with(folder, **keys):
    return write(folder / "team.toml", toml(extends="corex", **keys))


def base_of(root, folder):
    return making.layout(folder / "base", making.layer_of(root), Env=[f"PYTHONPATH={SITE}"])


def built(folder, base, *options, **keys):
    """The image's config, and what the build warned of."""
    output = f"oci:{folder}/out:1"
    words = recipe_with(folder, **keys), "--base", base, "--output", output, *options
    checks = patcher_json("image", "build", *words).get("checks", ())
    warned = [warning["flag"] for check in checks for warning in check.get("warnings", ())]
    return making.config_of(output)["config"], warned


def rendered(folder, *options, **keys):
    patcher("image", "render", recipe_with(folder, **keys), folder / "context", *options)
    return yaml.safe_load((folder / "context/computility-run.yaml").read_text())["command"]


@pytest.mark.parametrize("name", built_in(RECIPES))
def test_each_built_in_has_ipc_and_several_sequences(name):
    recipe = load_recipe(name)
    assert recipe.environment["ENABLE_CUSTOM_IPC"] == "1"
    assert value_of(recipe.command, SEQUENCES) == "8"


@pytest.mark.parametrize(
    ("kernels", "keys", "sequences", "warnings"),
    [
        (False, {}, "8", []),
        (True, {}, "1", []),
        (True, {"overlays": ["qwen3-5-model"]}, "8", []),
        (True, {"arguments": [SEQUENCES, "4"]}, "4", [SEQUENCES]),
    ],
)
def test_the_model_in_charge_decides(roots, tree, tmp_path, kernels, keys, sequences, warnings):
    base = base_of(roots(tree, kernels=kernels), tmp_path)
    config, warned = built(tmp_path, base, **keys)
    assert (value_of(config["Cmd"], SEQUENCES), warned) == (sequences, warnings)
    assert "ENABLE_CUSTOM_IPC=1" in config["Env"]
    assert built(tmp_path, base, **keys)[0] == config  # From the cache.


def test_a_real_kits_model_keeps_its_one_sequence(real_kit, tmp_path):
    config, warned = built(tmp_path, base_of(real_kit, tmp_path))
    assert value_of(config["Cmd"], SEQUENCES) == "1"
    assert SEQUENCES not in warned


@pytest.mark.thorough
def test_the_recipes_launch_is_rehearsed_with_its_variables(roots, tree, tmp_path):
    places = "--base", base_of(roots(tree), tmp_path), "--output", f"oci:{tmp_path}/out:1"
    only = "--", "--only", "chat,choices"
    result = patcher("image", "build", "corex", *places, "--rehearse", "--json", *only)
    checks = json.loads(result.stdout)["smoke"]["checks"]
    assert {check["name"]: check["status"] for check in checks}["choices"] == "passed"  # n of 2.
    [left_out] = (line for line in result.stderr.splitlines() if "Left out" in line)
    assert "ENABLE_CUSTOM_IPC" not in left_out


@pytest.mark.thorough
def test_the_docker_builder_and_a_context_fall_back_too(engine, roots, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", engine)
    base = runnable_layout(tmp_path / "base", roots(kernels=True))
    config, _ = built(tmp_path, base, "--builder", "docker", "--skip-import")
    assert value_of(config["Cmd"], SEQUENCES) == "1"
    assert rendered(tmp_path, "--base", base, "--from", "vendor:1") == config["Cmd"]


@pytest.mark.parametrize(
    ("keys", "sequences"),
    [
        ({}, "8"),
        ({"without": ["qwen3-5-model"]}, "1"),
        ({"base": "127.0.0.1:1/kit:1"}, "1"),
        ({"base": "127.0.0.1:1/kit:1", "overlays": ["qwen3-5-model"]}, "8"),
    ],
)
def test_an_unseen_base_may_have_a_model_unless_it_is_the_stock_one(tmp_path, keys, sequences):
    assert value_of(rendered(tmp_path, "--unseen", **keys), SEQUENCES) == sequences


def test_a_childs_command_has_only_its_own_fallback(tmp_path):
    command = [*SERVER, "--max_model_len=9", SEQUENCES, "4"]
    inherited = load_recipe(str(recipe_with(tmp_path, command=command)))
    assert inherited.fallback_command == inherited.command
    own = recipe_with(tmp_path, command=command, fallback_arguments=["--max-model-len", "5"])
    assert load_recipe(str(own)).fallback_command == (
        *SERVER,
        *command[-2:],
        "--max-model-len",
        "5",
    )
