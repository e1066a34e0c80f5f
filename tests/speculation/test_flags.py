"""How each kind of vLLM is asked, and what a checkpoint has to offer."""

import json

import pytest

from patcher.errors import BadInput, DoesNotFit
from patcher.smoke.mtp_launch import launches
from patcher.speculation.checkpoint import mtp_depth
from patcher.speculation.flags import RECENT, FlagSyntax, Speculation
from tests.speculation.reciter import write_reciter

SEPARATE, CONFIG = "'--speculative-model'", '"--speculative-config"'


def flags(method, arguments, config=""):
    files = {"engine/arg_utils.py": arguments, "config.py": config}
    dialect = FlagSyntax.of_source("vllm", lambda name: files.get(name, "").encode())
    return " ".join(dialect.flags(Speculation(method, 2, "small" if method == "draft" else None)))


@pytest.mark.parametrize(
    ("method", "arguments", "config", "expected"),
    [
        ("mtp", CONFIG, '"deepseek_mtp", "mtp"', '--speculative-config {"method": "mtp", "num_'),
        ("mtp", CONFIG, '"deepseek_mtp"', '--speculative-config {"method": "deepseek_mtp", "num_'),
        ("mtp", SEPARATE, '"deepseek_mtp"', "--num-speculative-tokens 2"),
        ("mtp", SEPARATE + CONFIG, "", '--speculative-config {"method": "mtp", "num_'),
        (
            "ngram",
            SEPARATE + CONFIG,
            "",
            "--speculative-model [ngram] --num-speculative-tokens 2 --ngram",
        ),
        ("ngram", CONFIG, "", '--speculative-config {"method": "ngram", "num_'),
        (
            "draft",
            CONFIG,
            "",
            '--speculative-config {"num_speculative_tokens": 2, "model": "small"}',
        ),
    ],
)
def test_flags_are_written_as_the_tree_wants_them(method, arguments, config, expected):
    assert flags(method, arguments, config).startswith(expected)


@pytest.mark.parametrize(("method", "arguments"), [("mtp", SEPARATE), ("ngram", "")])
def test_a_tree_that_lacks_the_method_is_refused(method, arguments):
    with pytest.raises(DoesNotFit):
        flags(method, arguments)


def test_an_images_own_speculation_is_taken_out_of_the_baseline_and_its_head_kept():
    config = json.dumps({"method": "qwen3_5_mtp", "num_speculative_tokens": 1, "model": "/head"})
    found = launches(RECENT, 3, ["-tp", "2"], ["serve", "--speculative_config", config, "--x"])
    assert (found.command, str(found.head)) == (["serve", "--x"], "/head")
    assert found.baseline == found.speculating[:-2] == ("-tp", "2", "--return-tokens-as-token-ids")
    assert json.loads(found.speculating[-1]) == {
        "method": "mtp",
        "num_speculative_tokens": 3,
        "model": "/head",
    }


def test_the_depth_of_qwens_own_config(qwen_files, tmp_path):
    (tmp_path / "config.json").symlink_to(qwen_files / "Qwen3.6-35B-A3B.config.json")
    assert mtp_depth(tmp_path) == 1


def test_a_fine_tune_that_lost_its_head_is_refused(tmp_path):
    weights = write_reciter(tmp_path) / "model.safetensors"
    assert mtp_depth(tmp_path) == 1
    weights.write_bytes(weights.read_bytes().replace(b'"mtp.', b'"xyz.'))
    with pytest.raises(BadInput, match=r"has no mtp\.\* weights"):
        mtp_depth(tmp_path)
