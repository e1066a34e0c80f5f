from functools import partial

from patcher.api import AddImport, Append, Edits, Installation, Overlay, Skipped, abilities, layout


def their_names(vllm: Installation) -> list[str]:
    own = abilities.own_parsers(vllm, layout.TOOL_PARSERS, like="qwen3_")
    return [name for name in abilities.QWEN3_TOOL_PARSERS if name in own]


def rival(vllm: Installation) -> str:
    has_all = len(their_names(vllm)) == len(abilities.QWEN3_TOOL_PARSERS)
    return "the tree has parsers of both names" if has_all else ""


def remark(vllm: Installation) -> str:
    return "".join(
        f"{name} stays the tree's own, unless you ask with --with; the other name is ours"
        for name in their_names(vllm)
    )


def edits(vllm: Installation, options: str = "") -> Edits:
    package = layout.TOOL_PARSERS.package(vllm)
    if package is None:
        raise Skipped("the tree has no ToolParserManager to add it to")
    return {
        package: [
            AddImport("from vllm._overlays.qwen3_tool_parser import offer_tool_parser"),
            Append(f"offer_tool_parser(ToolParserManager, ToolParser{options})"),
        ]
    }


OVERLAY = Overlay(
    summary="Add --tool-call-parser qwen3_coder",
    requires=["chat-api"],
    yields_to=rival,
    remark=remark,
    edits=edits,
    on_request=partial(edits, options=", take_over=True"),
)
