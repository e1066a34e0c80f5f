"""A `tool_choice` of type `allowed_tools`, which no release of vLLM knows."""

from __future__ import annotations

from typing import Any

_FORM = (
    'A `tool_choice` of type allowed_tools needs `allowed_tools`, with a `mode` of "auto" or '
    '"required", and `tools` such as [{"type": "function", "function": {"name": "f"}}].'
)


def read_allowed_tools(data: dict[str, Any]) -> tuple[dict[str, Any], frozenset[str] | None]:
    """The request with a plain `tool_choice`, and the tools that it allows. None allows all."""
    choice = data.get("tool_choice")
    if not isinstance(choice, dict) or choice.get("type") != "allowed_tools":
        return data, None
    wish = choice.get("allowed_tools", choice)  # The Responses API has it flat.
    if not isinstance(wish, dict) or not isinstance(wish.get("tools"), list):
        raise ValueError(_FORM)
    mode, names = wish.get("mode", "auto"), frozenset(map(name_of, wish["tools"]))
    if mode not in ("auto", "required") or "" in names:
        raise ValueError(_FORM)
    if mode == "required" and not names:
        raise ValueError("`tool_choice` requires a call, but allows no tool.")
    tools = data.get("tools")
    if unknown := names - set(map(name_of, tools if isinstance(tools, list) else ())):
        raise ValueError(f"`tool_choice` allows {min(unknown)}, which is not in `tools`.")
    return {**data, "tool_choice": mode if names else "none"}, names or None


def name_of(tool: Any) -> str:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) else ""
