"""Our parser, under the names that `--tool-call-parser` takes."""

from __future__ import annotations

from typing import Any

from vllm._overlays.qwen3_output import Parser
from vllm.entrypoints.openai.protocol import ExtractedToolCallInformation, FunctionCall, ToolCall
from vllm.entrypoints.openai.tool_parsers.abstract_tool_parser import ToolParser, ToolParserManager


def _unclaimed(*names: str) -> list[str]:
    """A vendor's own parser keeps its name."""
    return [name for name in names if name not in ToolParserManager.tool_parsers]


@ToolParserManager.register_module(_unclaimed("qwen3_coder", "qwen3_xml"))
class Qwen3OutputToolParser(ToolParser):
    """The server drives the parser itself when it sees `is_qwen3_output`.

    vLLM's streaming interface can't: it never says that the output has ended, and shares one
    parser among a request's choices. The method below is for those who use the `LLM` class.
    """

    is_qwen3_output = True

    def extract_tool_calls(self, model_output: str, request: Any) -> Any:
        tools = [tool.model_dump() for tool in request.tools or ()]
        answer, _ = Parser(False, tools).finish(text=model_output)
        calls = [
            ToolCall(function=FunctionCall(name=call.name, arguments=call.arguments))
            for call in answer.calls
        ]
        return ExtractedToolCallInformation(
            tools_called=bool(calls), tool_calls=calls, content=answer.content or None
        )
