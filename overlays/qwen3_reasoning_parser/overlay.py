import ast
from collections.abc import Iterator

from patcher.api import (
    AddDecorator,
    AddImport,
    Append,
    Edit,
    Edits,
    Insert,
    Installation,
    Needless,
    Overlay,
    Replace,
    Unfit,
    abilities,
    layout,
)

OURS = "vllm._overlays.qwen3_reasoning_parser"
# The flag has a `dest` of its own, by which the chat layer tells it from a vendor's.
FLAG = """\
parser.add_argument(
    "--reasoning-parser",
    dest="overlay_reasoning_parser",
    choices=["qwen3"],
    help="Return the model's thinking apart from its answer.",
)"""


def rival(vllm: Installation) -> str:
    if "qwen3" not in abilities.own_parsers(vllm, layout.REASONING_PARSERS, like="qwen3"):
        return ""
    wants_tag = abilities.misses_opened_reasoning(vllm)
    flaw = ", which misses reasoning that the prompt opens, as Qwen3.5's does" if wants_tag else ""
    return f"the tree has a qwen3 parser{flaw}"


def edits(vllm: Installation) -> Edits:
    flags = layout.SERVER_FLAGS.find(vllm) or layout.SERVER_FLAGS.usual[0]
    package = layout.REASONING_PARSERS.package(vllm)
    if package is None:
        if abilities.has_flag(vllm, "--reasoning-parser") and not vllm.holds(flags, FLAG):
            raise Needless("the tree has a --reasoning-parser of its own")
        return {flags: [Insert(FLAG, before="return parser", within="make_arg_parser")]}
    if not {"qwen3", "deepseek_r1"} & {*abilities.own_parsers(vllm, layout.REASONING_PARSERS)}:
        raise Unfit("the flag takes only a name with a class, and ours borrows deepseek_r1's")
    hooks: dict[str, list[Edit]] = {
        package: [
            AddImport(f"from {OURS} import offer_reasoning_parser"),
            Append("offer_reasoning_parser(ReasoningParserManager)"),
        ],
        **{file: list(one_more_choice(vllm, file)) for file in (flags, layout.ENGINE_FLAGS)},
    }
    if vllm.holds(flags, "args.enable_reasoning", "validate_parsed_serve_args"):
        hooks[flags] += [
            AddImport(f"from {OURS} import needing_no_switch"),
            AddDecorator("needing_no_switch", to="validate_parsed_serve_args"),
        ]
    return hooks


def one_more_choice(vllm: Installation, file: str) -> Iterator[Edit]:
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
    requires=["chat-api"],
    yields_to=rival,
    edits=edits,
    payload=lambda vllm: ["*"] if layout.REASONING_PARSERS.find(vllm) else [],
)
