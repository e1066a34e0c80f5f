"""From 0.8.5 a flag is made from a dataclass's field, and the engine settles more as it starts."""

import pytest

from tests.launch.miniature import FILES, SITE, TOOLS

_ENGINE_FLAGS = """
from vllm.config import ModelConfig, ParallelConfig

def add_cli_args(parser):
    model_kwargs = get_kwargs(ModelConfig)
    parser.add_argument("--model", **model_kwargs["model"])
    parser.add_argument("--max-model-len", **model_kwargs["max_model_len"])
    parser.add_argument("--max-num-batched-tokens", **model_kwargs["budget"])
    parser.add_argument("--hf-overrides", **model_kwargs["hf_overrides"])
    parser.add_argument("--reasoning-parser", **model_kwargs["reasoning_parser"])
    parser.add_argument("--enable-chunked-prefill", **{**model_kwargs["chunks"], "default": None})
    parallel_kwargs = get_kwargs(ParallelConfig)
    parser.add_argument("--tensor-parallel-size", "-tp", **parallel_kwargs["ranks"])
"""
_CONFIG = """
class ModelConfig:
    model: str = "small"
    max_model_len: SkipValidation[int] = None
    budget: int | None = None
    hf_overrides: HfOverrides = field(default_factory=dict)
    reasoning_parser: str = ""
    chunks: bool = True

class ParallelConfig:
    ranks: int = Field(default=1, ge=1)
"""
_SERVER_FLAGS = """
class FrontendArgs:
    api_key: list[str] | None = None
    enable_auto_tool_choice: bool = False
    tool_call_parser: Optional[str] = None

def make_arg_parser(parser): ...
"""
_LATER = {
    "config.py": _CONFIG,
    "engine/arg_utils.py": _ENGINE_FLAGS,
    "engine/llm_engine.py": "def __init__(self, vllm_config: VllmConfig): ...",
    "entrypoints/openai/cli_args.py": _SERVER_FLAGS,
    "reasoning/abs_reasoning_parsers.py": "class ReasoningParserManager: ...",
    "reasoning/__init__.py": "_REASONING_PARSERS_TO_REGISTER = {'granite': ('granite', 'G')}",
}
GOOD = f"vllm serve /model {TOOLS} qwen3_coder --reasoning-parser granite"


@pytest.fixture
def later(mini):
    mini.files |= {f"{SITE}/vllm/{name}": text for name, text in _LATER.items()}
    return mini


@pytest.mark.parametrize(
    "more",
    [
        "-tp 4 --max-model-len 4096",
        "--max-model-len 32k --no-enable-chunked-prefill",
        "--max-model-len -1",
        "--max-num-batched-tokens 512",  # Chunked prefill is on by default.
        "--max-model-len 999999 --hf-overrides.max_position_embeddings 999999",
        "--config later.yaml",
        "--model /model -O3",
    ],
)
def test_a_launch_that_starts_has_no_fault(later, more):
    report = later.check(f"{GOOD} {more}", model=True)
    assert report.faults == []
    assert not [warning for warning in report.warnings if "parser" in warning]


@pytest.mark.parametrize(
    ("more", "fault"),
    [
        ("--tool-call-parser nothing", "expected a registered parser"),
        ("--reasoning-parser qwen3", "(granite), found 'qwen3'. `patcher apply` adds it"),
        ("--max-model-len 999999", "extend the model with --hf-overrides"),
        ("--max-num-batched-tokens 512 --no-enable-chunked-prefill", "at least the window"),
        ("-tp 0", "1 or more"),
    ],
)
def test_fields_are_read_for_their_values(later, more, fault):
    assert fault in later.check(f"{GOOD} {more}", model=True).fault


def test_a_flag_that_is_not_found_may_still_exist_and_a_key_is_not_taken_for_one(later):
    report = later.check(f"{GOOD} --novel --api-key -secret")
    assert "--novel: the tree computes the names of some flags" in report.unchecked
    assert "secret" not in report.unchecked


def test_no_model_is_promised_where_ours_does_not_fit(later):
    later.configure(architecture="Qwen3_5ForCausalLM")
    assert "fits vLLM 0.6.3 alone" in later.check(GOOD, model=True).fault


def test_an_unregistered_architecture_may_run_on_transformers(later):
    registry = "model_executor/models/registry.py"
    later.configure(architecture="Novel", model_type="llama")
    assert "not registered" in later.check(GOOD, model=True).fault
    fallback = FILES[registry].replace("'Lost'", "'TransformersForCausalLM'")
    later.files[f"{SITE}/vllm/{registry}"] = fallback
    assert later.check(GOOD, model=True).faults == []


def test_a_vendors_plugin_may_register_what_the_tree_lacks(later):
    points = "[vllm.platform_plugins]\np = plug:go"
    later.files[f"{SITE}/plug-1.dist-info/entry_points.txt"] = points
    later.files[f"{SITE}/plug/__init__.py"] = ""
    report = later.check(f"{GOOD} --tool-call-parser theirs")
    assert report.faults == []
    assert "a vendor's plugin may register more parsers" in report.unchecked


def test_the_cards_hazards_are_the_targets(mini):
    launch = "--dtype bfloat16 -tp 8 --gpu-memory-utilization 0.95"
    assert len([text for text in mini.check(launch).warnings if "reported" in text]) == 3
    elsewhere = "/usr/local/lib/python3.10/site-packages"
    mini.files = {path.replace(SITE, elsewhere): text for path, text in mini.files.items()}
    assert not [text for text in mini.check(launch).warnings if "reported" in text]
