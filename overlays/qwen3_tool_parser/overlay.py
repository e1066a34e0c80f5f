from patcher.api import AddImport, Edits, Installation, Needless, Overlay, abilities

PARSERS = f"{abilities.TOOL_PARSERS}/__init__.py"
HOOK = "from vllm._overlays.qwen3_tool_parser import Qwen3OutputToolParser"


def edits(vllm: Installation) -> Edits:
    names = abilities.tool_parsers(vllm, like="qwen3_")
    if {"qwen3_coder", "qwen3_xml"} <= set(names) and not vllm.holds(PARSERS, HOOK):
        raise Needless("the tree has parsers of both names")
    return {PARSERS: [AddImport(HOOK)]}


OVERLAY = Overlay(summary="Add --tool-call-parser qwen3_coder", requires=["chat-api"], edits=edits)
