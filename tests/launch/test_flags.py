import pytest

from tests.launch.miniature import KNOWN, SERVER, TOOLS


@pytest.mark.parametrize(
    "flags",
    [
        KNOWN,
        "--max_model_len=4096 --tensor-par 2 --served-model-name a b -q awq --load-format dummy",
        "-tp=2 --enable-chunked-prefill False --rope-scaling='{\"a\": 1}' --device cuda",
        "vllm serve --port 1 /model --trust-remote-code --generation-config auto",
        "--chat-template '{{ messages }}'",
    ],
)
def test_accepted(mini, flags):
    report = mini.check(flags)
    assert not report.faults
    assert not report.checks["launch-flags"].unchecked


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--max-model-length 9", "unknown one. The nearest is --max-model-len."),
        ("--override-generation-config {}", "`patcher apply` adds it"),
        ("--default-chat-template-kwargs false", "a JSON object"),
        ("--generation-config /none", "/none/generation_config.json"),
        ("--max-num 1", "abbreviation of --max-num-seqs, --max-num-batched-tokens"),
        ("--max-model-len 256k", "expected a whole number, found '256k'"),
        ("--gpu-memory-utilization 0,9", "expected a number"),
        ("--dtype fp16", "one of auto, float16, bfloat16, found 'fp16'. The nearest is float16"),
        ("--device npu", "one of auto, cuda, cpu"),
        ("--load-format x", "one of auto, dummy"),
        ("-q fp4", "one of awq, gptq"),
        ("--reasoning-parser deepseek_r1", "one of qwen3"),
        ('--rope-scaling {"a":1}', "Put the JSON in single quotes"),
        ("--enable-chunked-prefill=yes", "true or false"),
        ("--port --trust-remote-code", "--port: expected a value"),
        ("--trust-remote-code true", "takes no value"),
        ("--trust-remote-code=1", "expected no value"),
        ("'--port 80'", "two items"),
        ("\u2014port 80", "plain dashes"),
        ("--help", "request for help"),
        ("vllm serve", "expected a model"),
        ("vllm serve /a --model /b", "the model after `serve`"),
        ("-tp 0", "1 or more"),
        ("--port=--", "expected a whole number"),
        ("--port 80000", "up to 65535"),
        ("--gpu-memory-utilization 90", "up to 1"),
        ("--max-num-batched-tokens 128", "at least --max-num-seqs, 256"),
        ("--max-num-batched-tokens 512 --max-model-len 4096", "chunked prefill is off"),
        ("--speculative-model x --enable-chunked-prefill", "refuses the two"),
        ("--max-context-len-to-capture 1", "deprecated"),
        (
            f"{TOOLS} qwen3_xml",
            "(hermes, mistral, qwen3_coder), found 'qwen3_xml'. `patcher apply`",
        ),
        ("--enable-auto-tool-choice", "won't start"),
        ("--chat-template /none.jinja", "a file at '/none.jinja', found none in the root"),
        ("--tool-parser-plugin /none.py", "a file at '/none.py'"),
    ],
)
def test_refused(mini, flags, message):
    assert message in mini.check(flags).fault


def test_every_bad_flag_is_named(mini):
    assert len(mini.check("--one --port x --two 2").faults) == 3


@pytest.mark.parametrize(
    ("flags", "doubt"),
    [
        ("--port $PORT", "--port: $PORT has no value"),
        ("--port ${PORT:-80}", "other values of $PORT"),
        ("--enable-auto-tool-choice $MORE", "--enable-auto-tool-choice: $MORE"),
        ('--enable-auto-tool-choice --served-model-name a "$@"', "--enable-auto-tool-choice: $@"),
        (f"{TOOLS} $PARSER", "--tool-call-parser: $PARSER"),
        ("--kv-cache-dtype x", "the tree computes `supported()`"),
        ("--lora-modules a=b", "code of its own"),
        ("--chat-template chat.jinja", "--chat-template: the launch doesn't say"),
        ("--model /model --chat-template /model/a.jinja", "--chat-template: no --model"),
        ("vllm serve m --config $FILE --enable-auto-tool-choice", "choice: the file of --config"),
    ],
)
def test_what_cannot_be_known_is_not_checked(mini, flags, doubt):
    report = mini.check(flags)
    assert not report.faults
    assert doubt in report.unchecked


def test_an_unknown_value_is_no_pass(mini):
    assert mini.check("--port $PORT").checks["launch-flags"].status == "not checked"


def test_a_tree_that_computes_flag_names_may_know_any(mini):
    mini.rewrite("engine/arg_utils.py", '"--tokenizer"', 'f"--{name}"')
    report = mini.check("--new")
    assert not report.faults
    assert "--new: the tree computes the names" in report.unchecked


def test_a_flag_that_was_refused_is_not_asked_for(mini):
    mini.rewrite("entrypoints/openai/cli_args.py", "--reasoning-parser", "--other")
    report = mini.check("--reasoning-parser qwen3", model=True)
    assert "unknown" in report.fault
    assert not report.warnings


def test_a_parser_alone_is_never_used(mini):
    (warning,) = mini.check("--tool-call-parser hermes").warnings
    assert "Add --enable-auto-tool-choice" in warning


def test_a_plugin_registers_parsers(mini):
    mini.files["/app/p.py"] = "@ToolParserManager.register_module('mine')\nclass P: 0"
    launch = f"cd /app; {SERVER} --tool-parser-plugin p.py {TOOLS}"
    assert not mini.check(f"{launch} mine").faults
    assert "mine, mistral" in mini.check(f"{launch} other").fault
    mini.files["/app/p.py"] = "register(NAME)"
    assert "which names it registers" in mini.check(f"{launch} other").unchecked
    mini.files["/app/p.py"] = "class ("
    assert "syntax error" in mini.check(f"{launch} mine").fault


@pytest.mark.parametrize(
    ("launch", "config", "message"),
    [
        ("vllm serve m --config /c.yaml -tp 2", "tensor_parallel_size: 0", None),
        (f"{SERVER} --model=m --config /c.yaml", "port: 1", None),
        ("vllm serve m --config /c.yaml", "prot: 1", "The nearest is --port"),
        ("vllm serve m --config /c.yaml", "trust-remote-code: true", "takes no value"),
        ("vllm serve m --config /c.yaml", "- port", "a flat mapping"),
        ("vllm serve m --config /d.yaml", "", "a file at '/d.yaml'"),
        ("vllm serve m --config /c.json", "", ".yaml or .yml"),
        ("vllm serve m --config", "", "one file"),
        (f"{SERVER} --config /c.yaml", "port: 1", "found it first"),
        (f"{SERVER} --model m --config /c.yaml", "port: 1", "cut off"),
    ],
)
def test_config_file(mini, launch, config, message):
    mini.files["/c.yaml"] = config
    report = mini.check(launch)
    assert message in report.fault if message else not report.faults


def test_config_joined_by_an_equals_sign_is_ignored_by_the_server(mini):
    assert "ignored" in mini.check("vllm serve m --config=/c.yaml").warnings[0]
