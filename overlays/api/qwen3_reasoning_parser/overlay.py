import ast
from collections.abc import Iterator

from patcher.api import (
    AddImport,
    Append,
    Edit,
    Edits,
    Insert,
    Installation,
    Overlay,
    Replace,
    abilities,
    decorate,
    layout,
)

OURS = "vllm._overlays.qwen3_reasoning_parser"
# The flag's `dest` is how the chat layer tells our flag from a vendor's.
FLAG = """\
parser.add_argument(
    "--reasoning-parser",
    dest="overlay_reasoning_parser",
    choices=["qwen3"],
    help="Return the model's thinking apart from its answer.",
)"""


def edits(vllm: Installation) -> Edits:
    flags = layout.SERVER_FLAGS.find(vllm) or layout.SERVER_FLAGS.usual[0]
    if vllm.holds(flags, FLAG) or not abilities.has_flag(vllm, "--reasoning-parser"):
        return {flags: [Insert(FLAG, before="return parser", within="make_arg_parser")]}
    package = layout.REASONING_PARSERS.package(vllm)
    registered = abilities.own_parsers(vllm, layout.REASONING_PARSERS)
    # A later engine asks the registered class where reasoning ends, so the name needs a class.
    if package and not layout.has_v063_engine(vllm) and {"qwen3", "deepseek_r1"} & {*registered}:
        return register_with_manager(vllm, package, flags)
    return {flags: decorate(f"{OURS}.taking_qwen3", to="make_arg_parser")}


def register_with_manager(vllm: Installation, package: str, flags: str) -> Edits:
    hooks: dict[str, list[Edit]] = {
        package: [
            AddImport(f"from {OURS} import offer_reasoning_parser"),
            Append("offer_reasoning_parser(ReasoningParserManager)"),
        ],
        **{file: list(add_flag_choice(vllm, file)) for file in (flags, layout.ENGINE_FLAGS)},
    }
    if vllm.holds(flags, "args.enable_reasoning", "validate_parsed_serve_args"):
        hooks[flags] += decorate(f"{OURS}.needing_no_switch", to="validate_parsed_serve_args")
    return hooks


def add_flag_choice(vllm: Installation, file: str) -> Iterator[Edit]:
    """Up to 0.8.2, the flag lists its choices itself, and doesn't ask the manager."""
    for call in ast.walk(vllm.syntax(file)):
        match call:
            case ast.Call(args=[ast.Constant("--reasoning-parser"), *_]):
                choices = {item.arg: item.value for item in call.keywords}.get("choices")
                if isinstance(choices, ast.List | ast.Tuple):
                    names = ast.literal_eval(choices)
                    if "qwen3" not in names:
                        yield Replace(ast.unparse(choices), repr([*names, "qwen3"]))


OVERLAY = Overlay(
    summary="Add --reasoning-parser qwen3",
    builds_on=["chat-api"],
    yields_to=abilities.made_for_qwen3_5,
    edits=edits,
    payload=lambda vllm: ["*"] if abilities.has_flag(vllm, "--reasoning-parser") else [],
)
