"""Translate a request's tools and its choice among them."""

from __future__ import annotations

from vllm._overlays.chat_api.events import Json
from vllm._overlays.chat_api.failures import Failure

from .request import Prompt, Tool, ToolChoice

_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def tool_fields(request: Prompt) -> Json:
    tools = [tool for tool in request.tools or () if tool.is_custom]
    choice = request.tool_choice or ToolChoice(type="auto")
    if choice.type == "tool" and choice.name not in {tool.name for tool in tools}:
        raise Failure(f"`tool_choice` names {choice.name}, which is no custom tool in `tools`.")
    if not tools:
        if choice.type == "any":
            raise Failure("`tool_choice` requires a call, but `tools` has no custom tool.")
        return {}
    named = {"type": "function", "function": {"name": choice.name}}
    defers = choice.type == "auto" and _can_search(request.tools or [])
    return {
        "tools": [function_of(tool) for tool in tools if not (defers and tool.defer_loading)],
        "unlisted_tools": [function_of(tool) for tool in tools if defers and tool.defer_loading],
        "tool_choice": _CHOICES.get(choice.type, named),
        "parallel_tool_calls": not choice.disable_parallel_tool_use,
    }


def _can_search(tools: list[Tool]) -> bool:
    """Whether the model can find a deferred tool, with a tool of the client's.

    Its definition then comes in that tool's result. In the list at the prompt's start, each new
    one would empty the prefix cache.
    """
    is_hosted = any((tool.type or "").startswith("tool_search") for tool in tools)
    return not is_hosted and any(tool.is_custom and not tool.defer_loading for tool in tools)


def function_of(tool: Tool) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.input_schema}
    strict = {"strict": True} if tool.strict else {}
    return {"type": "function", "function": {**function, **strict}}
