"""What `apply` and `verify` make of later releases, and of forks that differ from them."""

import pytest

from tests.overlays.folders import LOAD, LOADERS, save_with_5
from tests.releases.proofs import OUR_PARSERS
from tests.releases.wheels import SITE
from tests.servers import run_inside
from tests.support import copy_root, patcher, patcher_json, refused, replace_in, snapshot, write

HANDLER = f"{SITE}/vllm/entrypoints/openai/serving_chat.py"


@pytest.fixture
def fork(wheels, tmp_path):
    return copy_root(wheels("0.11.2"), tmp_path / "root")


def by_name(report):
    return {overlay["name"]: overlay for overlay in report["overlays"]}


def test_it_gets_our_parsers_and_says_why_qwen3_5_cannot_be_served(fork):
    report = patcher_json("apply", "--root", fork, "--target", "corex")
    overlays = by_name(report)
    assert {name for name, overlay in overlays.items() if overlay["state"] == "applied"} == {
        *("chat-api", "qwen3-output", "qwen3-5-config", "server-defaults", "v5-tokenizer"),
        *("qwen3-tool-parser", "qwen3-reasoning-parser"),
        "logged-api-key",
    }
    assert overlays["qwen3-5-model"]["state"] == "skipped"
    assert len(report["unservable"]) == 4
    assert "engine of 0.6.3" in report["why_unservable"]
    assert patcher_json("detect", "--root", fork)["installations"][0]["abilities"][
        "qwen3_5_configs"
    ]


def test_our_model_is_refused_where_it_has_not_been_shown_to_work(fork):
    assert "engine of vLLM 0.6.3" in refused(fork, "apply", "--with", "qwen3-5-model")


def test_a_tree_that_needs_nothing_is_left_alone_and_verifies(wheels, tmp_path):
    root = copy_root(wheels("0.35.0"), tmp_path / "root")
    before = snapshot(root)
    for command in ("verify", "apply", "verify"):
        assert "needs nothing" in patcher(command, "--root", root).stdout
    assert snapshot(root) == before

    asked = patcher_json("apply", "--root", root, *OUR_PARSERS)
    assert (asked["needs_nothing"], by_name(asked)["chat-api"]["state"]) == (False, "applied")
    assert asked["unservable"] == []
    assert patcher_json("apply", "--root", root)["needs_nothing"]
    assert snapshot(root) == before


def test_a_tree_that_needs_something_does_not_verify_without_it(wheels):
    assert "not patched" in patcher("verify", "--root", wheels("0.11.2"), status=1).stderr


def test_a_handler_that_a_fork_has_moved_is_found(fork):
    moved = write(fork / SITE / "vllm/entrypoints/theirs/chat.py", (fork / HANDLER).read_bytes())
    write(fork / HANDLER, "from vllm.entrypoints.theirs.chat import OpenAIServingChat\n")
    patcher("apply", "--root", fork)
    assert "@with_chat_layer" in moved.read_text()


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("result_generator", "outputs", "looks for the parameter `result_generator`"),
        (
            "def chat_completion_full_generator",
            "def whole",
            "reads `chat_completion_full_generator`",
        ),
        ("self.reasoning_parser", "self.thinker", "keeps its reasoning parser in none of"),
        ("class OpenAIServingChat", "class Chat", "defines OpenAIServingChat"),
    ],
)
def test_a_handler_that_the_layer_could_not_drive_is_refused(fork, old, new, words):
    replace_in(fork / HANDLER, old, new)
    assert words in refused(fork, "apply")


def test_a_flag_that_lists_its_own_choices_gains_ours(fork):
    flags = fork / SITE / "vllm/engine/arg_utils.py"
    replace_in(flags, '"--reasoning-parser",', '"--reasoning-parser", choices=["deepseek_r1"],')
    patcher("apply", "--root", fork, *OUR_PARSERS)
    assert "choices=['deepseek_r1', 'qwen3']" in flags.read_text()


def test_a_fork_with_no_reasoning_parser_to_borrow_has_the_name_taken_at_the_flag(fork):
    for name in ('"qwen3"', '"deepseek_r1"'):
        replace_in(fork / SITE / "vllm/reasoning/__init__.py", name, name.upper())
    patcher("apply", "--root", fork)
    assert "@taking_qwen3" in (fork / SITE / "vllm/entrypoints/openai/cli_args.py").read_text()


def test_models_of_the_vendors_are_registered_and_a_plugins_are_counted(fork):
    write(fork / SITE / "vllm/model_executor/models/qwen3_5.py", "class Qwen3_5ForCausalLM: ...\n")
    entry_points = "[vllm.platform_plugins]\ncard = vllm_card:register\n"
    write(fork / SITE / "vllm_card-1.0.dist-info/entry_points.txt", entry_points)
    lines = '# R.register_model("Qwen3_5MoeForCausalLM", "")\n'
    lines += 'R.register_model(\n    "Qwen3_5MoeForConditionalGeneration", "")\n'
    write(fork / SITE / "vllm_card/__init__.py", lines)
    assert patcher_json("apply", "--root", fork)["unservable"] == ["Qwen3_5MoeForCausalLM"]


def test_folders_that_transformers_5_saved_load(wheels, release, tmp_path):
    home, expected = save_with_5(tmp_path)
    loader = LOADERS["vllm"]
    if (wheels(release) / SITE / "vllm/tokenizers").is_dir():
        loader = loader.replace("transformers_utils.tokenizer", "tokenizers")
    found = run_inside(wheels(release, patched=True), loader + LOAD, home / "TokenizersBackend")
    assert found == [expected]
