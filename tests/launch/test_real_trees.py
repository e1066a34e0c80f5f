"""The checks on whole trees, and against the parser that those trees really run."""

import json
import shlex
import shutil

from patcher.launch import LaunchCheck, check_launch, from_argv
from patcher.launch.checks import resolve_launch
from patcher.launch.declarations import read_flags
from patcher.launch.parsers import check_parsers
from patcher.patching.detect import detect
from patcher.tree.filesystem import Directory
from tests.launch.miniature import KNOWN, SERVER, Report
from tests.servers import run_inside
from tests.support import VLLM, copy_root, patcher, patcher_json, write

REAL_PARSER = """
import json, os, sys
from vllm import scripts
from vllm.entrypoints.openai.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.utils import FlexibleArgumentParser

async def run_server(args):
    pass

def accepts(argv):
    try:
        if argv[0] == "vllm":
            sys.argv = argv
            scripts.main()
        else:
            parser = make_arg_parser(FlexibleArgumentParser())
            validate_parsed_serve_args(parser.parse_args(argv[3:]))
    except (Exception, SystemExit):
        return False
    return True

scripts.run_server = run_server
os.chdir(sys.argv[1])
launches = json.loads(sys.argv[2])
actions = make_arg_parser(FlexibleArgumentParser())._actions
result = [list(map(accepts, launches)), [a.option_strings for a in actions]]
"""
LINES = """
--max_model_len 4096 | --max-model-len=4_096 | --max-model-len 4096.0 | --max-model-len 32k
-tp 2 | -tp=2 | -tp2 | -t 2 | --tp 2 | -qawq | -q fp4 | -q None | -spec-draft-tp 1
--tensor-par 2 | --max-num 1 | --mod m | --h x | --enable-pre | --enable-p | --max-model-length 1
--seed -1 | --seed=-1 | --seed -x | --seed | --seed 1 2 | --swap-space 1e1 | --swap-space 0,5
--dtype half | --dtype fp16 | --dtype HALF | --block-size 016 | --block-size 64
--load-format dummy | --load-format fast | --config-format hf | --device cuda | --device npu
--enable-chunked-prefill | --enable-chunked-prefill FALSE | --enable-chunked-prefill=no
--enable-prefix-caching true | --enable-prefix-caching=true | --no-enable-prefix-caching
--served-model-name a b --port 1 | --served-model-name | --served-model-name=a b | stray | -
--rope-scaling '{"a": 1}' | '--rope-scaling={"a": 1}' | --rope-scaling {a:1} | '--port 1'
--reasoning-parser qwen3 | --reasoning_parser=qwen3 | --reasoning-parser deepseek_r1
--default-chat-template-kwargs '{"enable_thinking": false}' | --default-chat-template-kwargs no
--override-generation-config '{"top_k": 20}' | --generation-config auto | --speculative-config mtp
--enable-auto-tool-choice | --enable-auto-tool-choice --tool-call-parser qwen3_coder
--chat-template none.jinja | --chat-template good.yaml | --chat-template {{x}} | --chat-template ''
--middleware a --middleware b | --api-key= | --api-key -x | --help | --port 1 -- x
--config good.yaml | --model m --config good.yaml | --model=m --config good.yaml
--trust-remote-code --config good.yaml | --config=good.yaml
vllm serve m | vllm serve | vllm serve m n | vllm serve --port 1 m | vllm serve m --model n
vllm serve --served-model-name a m | vllm serve m --max_model_len 1 | vllm serve m --conf x
vllm serve m --config good.yaml | vllm serve --config good.yaml m | vllm serve m --config=none
vllm serve m --config switch.yaml | vllm serve m --config word.yaml | vllm serve m --config no.yaml
"""
CONFIGS = {
    "good.yaml": "port: 010\ntensor_parallel_size: 2\nenable-chunked-prefill: no",
    "switch.yaml": "trust-remote-code: true",
    "word.yaml": "port: eighty",
}


def test_flags_are_judged_as_the_trees_own_parser_does(roots, tree, tmp_path):
    root = copy_root(roots(tree, patched=True), tmp_path / "root")
    for name, text in CONFIGS.items():
        write(root / "work" / name, text)
    lines = [line.strip() for row in LINES.strip().split("\n") for line in row.split("|")]
    launches = [shlex.split(it if it.startswith("vllm") else f"{SERVER} {it}") for it in lines]
    verdicts, real_flags = run_inside(root, REAL_PARSER, root / "work", json.dumps(launches))

    system = detect(Directory(root))
    flags = read_flags(system.installed("vllm")[0])
    assert {flag.names for flag in flags.by_name.values()} == set(map(tuple, real_flags[1:]))

    def accepts(argv):
        check = LaunchCheck("", "")
        case = resolve_launch(from_argv(argv, {}, "a test", "/work"), system, flags, None, check)
        return not check.faults and not check_parsers(case).faults

    ours = {line: accepts(argv) for line, argv in zip(lines, launches, strict=True)}
    assert ours == dict(zip(lines, verdicts, strict=True))


def faults(result):
    return [fault for check in result["checks"] for fault in check["faults"]]


def test_the_known_launch_needs_the_patch(roots, tree, tmp_path):
    launch = ("--launch", write(tmp_path / "launch", KNOWN))
    before = patcher_json("verify", "--root", roots(tree), *launch, status=1)
    found = " ".join(fault["problem"] for fault in faults(before))
    for name in ("--reasoning-parser", "qwen3_coder", "prefix-attention", "empty-logits"):
        assert name in found
    after = patcher("verify", "--root", roots(tree, patched=True), *launch).output
    assert "to be mended" not in after
    assert "forces eager mode" in after


def test_ipc_that_is_off_is_a_warning_and_fails_nothing(roots, tree, tmp_path):
    def warned(launch):
        words = "--root", roots(tree, patched=True), "--launch", write(tmp_path / "launch", launch)
        checks = patcher_json("verify", *words, status=0)["checks"]
        return [warning["flag"] for check in checks for warning in check.get("warnings", ())]

    assert "ENABLE_CUSTOM_IPC" in warned(KNOWN)
    assert "ENABLE_CUSTOM_IPC" not in warned(f"ENABLE_CUSTOM_IPC=1 {KNOWN}")


def test_a_real_kit_is_warned_of_ipc_and_of_several_sequences(real_kit):
    launch = from_argv([*KNOWN.split(), "--max-num-seqs", "8"], {}, "a test")
    warnings = "\n".join(Report(check_launch(launch, Directory(real_kit))).warnings)
    assert "ENABLE_CUSTOM_IPC: expected 1" in warnings
    assert "--max-num-seqs: expected 1" in warnings


def test_beside_kernels_the_known_launch_meets_no_fault(roots, tmp_path):
    root, launch = roots(kernels=True, patched=True), write(tmp_path / "launch", KNOWN)
    assert faults(patcher_json("verify", "--root", root, "--launch", launch)) == []


def test_a_mend_that_was_undone_does_not_count(roots, tmp_path):
    root = copy_root(roots(patched=True), tmp_path / "root")
    [file] = (
        path.relative_to(root / VLLM)
        for path in (root / VLLM).rglob("*.py")
        if b"_overlays.prefix_attention" in path.read_bytes()
    )
    write(root / VLLM / file, (roots() / VLLM / file).read_bytes())
    checks = check_launch(from_argv(KNOWN.split(), {}, "a test"), Directory(root))
    assert "prefix-attention" in Report(checks).fault


def test_qwens_own_config(roots, qwen_files, mini):
    shutil.copyfile(qwen_files / "Qwen3.6-35B-A3B.config.json", mini.model / "config.json")

    def config_faults(ranks, **kind):
        launch = from_argv([*KNOWN.split(), "-tp", ranks], {}, "a test")
        checks = check_launch(launch, Directory(roots(**kind)), mini.model)
        return [fault.flag for fault in Report(checks).checks["model-config"].faults]

    assert config_faults("4") == ["architectures", "model_type"]
    assert config_faults("4", patched=True) == []
    assert config_faults("4", kernels=True, patched=True) == []
    assert config_faults("3", kernels=True, patched=True) == ["--tensor-parallel-size"] * 4
