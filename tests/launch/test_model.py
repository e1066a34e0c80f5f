import json
import shutil
import zipfile

import pytest

from tests.launch.miniature import INDEX, JSON, KNOWN, SHARDS, TOOLS, XML, safetensors
from tests.support import write

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
YARN = '{"type": "yarn", "factor": 4, "original_max_position_embeddings": 262144}'


def test_a_whole_model_passes(mini):
    checks = mini.check(KNOWN, model=True).checks
    for name, count in {"model-config": 8, "model-template": 2, "model-files": 3}.items():
        assert (checks[name].passed, checks[name].faults, checks[name].unchecked) == (count, [], [])


def test_without_a_model_nothing_about_it_passes(mini):
    checks = mini.check(KNOWN).checks
    assert {checks[name].status for name in checks if name.startswith("model")} == {"not checked"}


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        ({"architecture": "New"}, "", "New, which is not registered"),
        ({"architecture": "Lost"}, "", "leads to no class"),
        ({"model_type": "new"}, "", "vLLM or transformers in the root knows, found 'new'"),
        ({"model_type": "llama"}, "", None),
        ({"model_type": "new", "auto_map": {"AutoConfig": "a.B"}}, "", "--trust-remote-code"),
        ({"model_type": "new", "auto_map": {"AutoConfig": "a.B"}}, "--trust-remote-code", None),
        ({"num_attention_heads": 6}, "-tp 4", "num_attention_heads, 6, found 4. This model takes"),
        ({"num_key_value_heads": 3}, "-tp 4", "divisor or multiple of num_key_value_heads"),
        ({"num_key_value_heads": 6}, "-tp 4", "takes -tp 1, 2."),
        ({"linear_num_key_heads": 2}, "-tp 4", "linear_num_key_heads"),
        ({"linear_num_value_heads": 6}, "-tp 4", "linear_num_value_heads"),
        ({"num_attention_heads": "many", "rope_scaling": 3}, "-tp 4", None),
        ({}, "--max-model-len 262145", "at most the model's 262144"),
        ({}, f"--max-model-len 1000000 --rope-scaling '{YARN}'", None),
        ({}, "VLLM_ALLOW_LONG_MAX_MODEL_LEN=1 vllm serve m --max-model-len 262145", None),
    ],
)
def test_config(mini, config, flags, message):
    mini.configure(**config)
    report = mini.check(flags, model=True)
    assert message in report.fault if message else not report.faults


@pytest.mark.parametrize(
    ("template", "flags", "message"),
    [
        (JSON, f"{TOOLS} qwen3_coder", "Use --tool-call-parser hermes"),
        (XML, f"{TOOLS} hermes", "Use --tool-call-parser qwen3_coder"),
        (XML, f"{TOOLS} mistral", "Use --tool-call-parser qwen3_coder"),
        (JSON, f"{TOOLS} hermes", None),
        (f"{{# {XML} #}}", f"{TOOLS} qwen3_coder", "no tool calls"),
        ("{{ messages }}", "--reasoning-parser qwen3", "<think> tags, found none"),
    ],
)
@pytest.mark.parametrize("place", ["file", "config", "named", "flag"])
def test_template(mini, place, template, flags, message):
    (mini.model / "chat_template.jinja").unlink()
    if place == "file":
        write(mini.model / "chat_template.jinja", template)
    elif place == "flag":
        write(mini.model / "other.jinja", template)
        flags += " --model /model --chat-template /model/other.jinja"
    else:
        value = [{"name": "default", "template": template}] if place == "named" else template
        write(mini.model / "tokenizer_config.json", json.dumps({"chat_template": value}))
    report = mini.check(flags, model=True)
    assert message in report.fault if message else not report.faults


def test_thinking_without_a_parser(mini):
    assert "Add --reasoning-parser" in mini.check("", model=True).warnings[0]


DAMAGE = [
    (SHARDS[1], None, f"1 missing: {SHARDS[1]}"),
    (SHARDS[1], safetensors()[:-1], f"at {len(safetensors()) - 1} bytes"),
    (SHARDS[1], safetensors()[:20], "at 20 bytes"),
    (SHARDS[1], b"", "cut short"),
    (SHARDS[1], safetensors() + b"x", f"at {len(safetensors()) + 1} bytes"),
    (SHARDS[1], bytes(200), "a whole safetensors file"),
    (SHARDS[1], "<html>Not found</html>", "a whole safetensors file"),
    (SHARDS[1], POINTER, "Git LFS pointer"),
    (INDEX, "{}", "weight_map"),
    ("tokenizer.json", POINTER, "Git LFS pointer"),
    ("tokenizer.json", '{"model": ', "cut short"),
    ("tokenizer.json", None, "missing"),
    ("config.json", None, "missing"),
    ("config.json", "{", "damaged"),
    ("config.json", "[]", "a JSON object"),
    ("chat_template.jinja", None, "every chat request is refused"),
]


@pytest.mark.parametrize(("name", "content", "message"), DAMAGE, ids=range(len(DAMAGE)))
def test_damaged_files(mini, name, content, message):
    (mini.model / name).unlink()
    if content is not None:
        write(mini.model / name, content)
    fault = mini.check("", model=True).fault
    assert message in fault
    assert name in fault


def test_without_an_index_shards_are_counted(mini):
    for name in (INDEX, SHARDS[0]):
        (mini.model / name).unlink()
    assert f"1 missing: {SHARDS[0]}" in mini.check("", model=True).fault
    (mini.model / SHARDS[1]).unlink()
    assert "expected weights" in mini.check("", model=True).fault
    assert not mini.check("--load-format dummy", model=True).faults


def test_a_cache_whose_blob_is_gone(mini):
    (mini.model / SHARDS[0]).unlink()
    (mini.model / SHARDS[0]).symlink_to("../blobs/gone")
    assert "a link to nothing" in mini.check("", model=True).fault


def test_torch_archives(mini):
    for name in (INDEX, *SHARDS):
        (mini.model / name).unlink()
    path = mini.model / "pytorch_model.bin"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.pkl", "weights")
    assert not mini.check("", model=True).faults
    write(path, path.read_bytes()[:-30])
    assert "cut short" in mini.check("", model=True).fault


def test_qwens_own_templates(mini, qwen_files):
    templates = list(qwen_files.glob("*.jinja"))
    assert templates
    for template in templates:
        shutil.copyfile(template, mini.model / "chat_template.jinja")
        assert mini.check(KNOWN, model=True).checks["model-template"].passed == 2
        assert "qwen3_coder" in mini.check(f"{TOOLS} hermes", model=True).fault
