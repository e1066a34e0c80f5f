"""Fields of a chat request that the layer reads in the same way on every release."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from typing import Annotated, Any, Literal, Optional, TypeVar, Union

from pydantic import BaseModel, Field

GUIDED_FIELDS = ("guided_json", "guided_regex", "guided_choice", "guided_grammar")
_ALLOWED_TOOLS_FORM = (
    'A `tool_choice` of type allowed_tools needs `allowed_tools`, with a `mode` of "auto" or '
    '"required", and `tools` such as [{"type": "function", "function": {"name": "f"}}].'
)
_THINKING_MODES = {"enabled": True, "disabled": False, "adaptive": None, "auto": None}
_Mode = Literal["enabled", "disabled", "adaptive", "auto"]
_Budget = Optional[Annotated[int, Field(ge=-1)]]  # -1 is no limit.
_T = TypeVar("_T")


class ThinkingConfig(BaseModel):
    type: Optional[_Mode] = None
    enable: Optional[bool] = None
    enabled: Optional[bool] = None
    budget_tokens: _Budget = None


class ThinkingFields(BaseModel):
    """The many ways in which clients switch thinking on or off, and limit it."""

    enable_thinking: Optional[bool] = None
    thinking: Union[bool, _Mode, ThinkingConfig, None] = None
    reasoning_effort: Optional[
        Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    ] = None
    thinking_token_budget: _Budget = None
    thinking_budget: _Budget = None

    @property
    def wants_thinking(self) -> Optional[bool]:
        """The first of the fields that the request sets decides."""
        config = self.thinking if isinstance(self.thinking, ThinkingConfig) else ThinkingConfig()
        mode = self.thinking if isinstance(self.thinking, str) else config.type
        return _first(
            self.enable_thinking,
            self.thinking if isinstance(self.thinking, bool) else config.enable,
            config.enabled,
            _THINKING_MODES.get(mode or ""),
            self.reasoning_effort != "none" if self.reasoning_effort else None,
        )

    @property
    def budget(self) -> Optional[int]:
        nested = self.thinking.budget_tokens if isinstance(self.thinking, ThinkingConfig) else None
        budget = _first(self.thinking_token_budget, self.thinking_budget, nested)
        return None if budget == -1 else budget


def has_response_format(request: Any) -> bool:
    return bool(request.response_format and request.response_format.type != "text")


def read_allowed_tools(data: dict[str, Any]) -> tuple[dict[str, Any], Optional[frozenset[str]]]:
    """Turn a `tool_choice` of type `allowed_tools`, which no vLLM knows, into a plain one.

    Also returns the names that it allows. None allows all.
    """
    choice = data.get("tool_choice")
    if not isinstance(choice, dict) or choice.get("type") != "allowed_tools":
        return data, None
    allowed = choice.get("allowed_tools", choice)  # The Responses API has it flat.
    if not isinstance(allowed, dict) or not isinstance(allowed.get("tools"), list):
        raise ValueError(_ALLOWED_TOOLS_FORM)
    mode, names = allowed.get("mode", "auto"), frozenset(map(tool_name, allowed["tools"]))
    if mode not in ("auto", "required") or "" in names:
        raise ValueError(_ALLOWED_TOOLS_FORM)
    if mode == "required" and not names:
        raise ValueError("`tool_choice` requires a call, but allows no tool.")
    tools = data.get("tools")
    if unknown := names - set(map(tool_name, tools if isinstance(tools, list) else ())):
        raise ValueError(f"`tool_choice` allows {min(unknown)}, which is not in `tools`.")
    return {**data, "tool_choice": mode if names else "none"}, names or None


def tool_name(tool: Any) -> str:
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    name = function.get("name") if isinstance(function, dict) else None
    return name if isinstance(name, str) else ""


def _first(*values: Optional[_T]) -> Optional[_T]:
    return next((value for value in values if value is not None), None)
