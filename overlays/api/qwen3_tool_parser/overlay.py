from patcher.api import AddImport, Append, Edits, Installation, Overlay, Skipped, abilities, layout


def edits(vllm: Installation) -> Edits:
    package = layout.TOOL_PARSERS.package(vllm)
    if package is None:
        raise Skipped("the tree has no ToolParserManager to add it to")
    # Later releases also use a parser's class for grammars, so their own class must stay.
    options = "" if layout.has_v063_engine(vllm) else ", keep_classes=True"
    return {
        package: [
            AddImport("from vllm._overlays.qwen3_tool_parser import offer_tool_parser"),
            Append(f"offer_tool_parser(ToolParserManager, ToolParser{options})"),
        ]
    }


OVERLAY = Overlay(
    summary="Add --tool-call-parser qwen3_coder",
    builds_on=["chat-api"],
    yields_to=abilities.made_for_qwen3_5,
    edits=edits,
)
