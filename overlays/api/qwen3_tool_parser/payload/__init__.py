"""Our parser, under the names that `--tool-call-parser` takes."""

from __future__ import annotations

import functools
import sys
from typing import Any

from vllm._overlays.chat_api import parser_names
from vllm._overlays.qwen3_output import Parser


def offer_tool_parser(manager: Any, base: type, keep_classes: bool = False) -> None:
    """With `keep_classes`, a name that the tree has keeps its class, but ours parses its chats."""
    ours = type(
        "Qwen3OutputToolParser", (_OfflineToolParser, base), {"__module__": base.__module__}
    )
    registered = {**manager.tool_parsers, **getattr(manager, "lazy_parsers", {})}

    def still_means_ours(name: str) -> bool:  # A --tool-parser-plugin may take the name later.
        found = manager.get_tool_parser(name)
        return found is ours or found.__module__.startswith("vllm.")

    for name in ("qwen3_coder", "qwen3_xml"):
        if not (keep_classes and name in registered):
            manager.register_module(name, module=ours)
        parser_names.tool_parsers[name] = functools.partial(still_means_ours, name)


class _OfflineToolParser:
    """For users of vLLM's `LLM` class. In the server, the chat layer drives the parser itself.

    vLLM's streaming ToolParser methods are no use: they never learn that the output has ended, and
    share one parser among a request's choices.
    """

    def extract_tool_calls(self, model_output: str, request: Any) -> Any:
        tools = [tool.model_dump() for tool in request.tools or ()]
        answer, _ = Parser(False, tools).finish(text=model_output)
        calls = [
            {"function": {"name": call.name, "arguments": call.arguments}} for call in answer.calls
        ]
        # This class moves between releases, but ToolParser's module always imports it.
        result = sys.modules[type(self).__module__].ExtractedToolCallInformation
        return result(tools_called=bool(calls), tool_calls=calls, content=answer.content or None)
