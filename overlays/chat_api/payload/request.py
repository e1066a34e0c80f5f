"""A chat request as today's clients send it."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from typing import Annotated, Any, Literal, Optional, TypeVar, Union

from pydantic import Field, PrivateAttr, field_validator, model_validator
from vllm.entrypoints.openai import protocol

from .history import checked_messages

_SWITCH_WORDS = {"enabled": True, "disabled": False, "adaptive": None, "auto": None}
_Word = Literal["enabled", "disabled", "adaptive", "auto"]
_T = TypeVar("_T")
_Budget = Optional[Annotated[int, Field(ge=-1)]]  # -1 is no limit.


class _Function(protocol.FunctionDefinition):
    strict: Optional[bool] = Field(default=None, exclude=True)  # No part of the prompt.


class _Tool(protocol.ChatCompletionToolsParam):
    function: _Function


class _StreamOptions(protocol.StreamOptions):
    include_obfuscation: Optional[Literal[False]] = None


class _Thinking(protocol.OpenAIBaseModel):
    type: Optional[_Word] = None
    enable: Optional[bool] = None
    budget_tokens: _Budget = None


class ChatRequest(protocol.ChatCompletionRequest):
    messages: list[dict[str, Any]]
    tools: Optional[list[_Tool]] = None
    tool_choice: Union[
        Literal["none", "auto", "required"], protocol.ChatCompletionNamedToolChoiceParam
    ] = "none"
    parallel_tool_calls: Optional[bool] = None
    stream_options: Optional[_StreamOptions] = None
    max_completion_tokens: Optional[int] = None

    enable_thinking: Optional[bool] = None
    thinking: Union[bool, _Word, _Thinking, None] = None
    reasoning_effort: Optional[
        Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    ] = None
    thinking_token_budget: _Budget = None
    thinking_budget: _Budget = None

    # These are for a provider's own bookkeeping, and ask nothing of the answer.
    store: Optional[bool] = None
    metadata: Optional[dict[str, Any]] = None
    service_tier: Optional[str] = None
    prompt_cache_key: Optional[str] = None
    prompt_cache_retention: Optional[str] = None
    safety_identifier: Optional[str] = None
    modalities: Optional[list[Literal["text"]]] = None

    # The vendor's handler passes the request from step to step, so this travels with it.
    _turn: Any = PrivateAttr(default=None)

    @model_validator(mode="before")
    @classmethod
    def check_tool_usage(cls, data: Any) -> Any:
        """In the place of the vendor's check of this name, which refuses `none` and `required`."""
        if not data.get("tools"):
            if data.get("tool_choice") not in (None, "none", "auto"):
                raise ValueError("This `tool_choice` needs `tools`.")
            return {**data, "tool_choice": "none"}
        return {**data, "tool_choice": data.get("tool_choice") or "auto"}

    @model_validator(mode="wrap")
    @classmethod
    def _check_body(cls, data: Any, validate: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("The body must be a JSON object.")
        # A null asks for nothing, even in a field that we don't know.
        given = {k: v for k, v in data.items() if v is not None or k in cls.model_fields}
        try:
            request = validate(given)
        except (
            TypeError
        ) as error:  # The vendor's checks compare values before their types are known.
            raise ValueError(f"A field has the wrong type: {error}") from None
        if request.max_completion_tokens is not None:
            request.max_tokens = request.max_completion_tokens
        if request.named_tool and not request.offered_tools():
            raise ValueError(f"`tool_choice` names {request.named_tool}, which is not in `tools`.")
        return request

    @field_validator("messages")
    @classmethod
    def _check_messages(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return checked_messages(messages)

    @property
    def named_tool(self) -> Optional[str]:
        return None if isinstance(self.tool_choice, str) else self.tool_choice.function.name

    def offered_tools(self) -> list[dict[str, Any]]:
        """Those that the answer may call."""
        return [
            {"function": {**tool.function.model_dump(), "strict": tool.function.strict}}
            for tool in self.tools or ()
            if self.tool_choice != "none" and self.named_tool in (None, tool.function.name)
        ]

    @property
    def thinking_switch(self) -> Optional[bool]:
        """Of the ways to say it, the first that the request uses."""
        nested = self.thinking if isinstance(self.thinking, _Thinking) else _Thinking()
        word = self.thinking if isinstance(self.thinking, str) else nested.type
        return _first(
            self.enable_thinking,
            self.thinking if isinstance(self.thinking, bool) else nested.enable,
            _SWITCH_WORDS.get(word or ""),
            self.reasoning_effort != "none" if self.reasoning_effort else None,
        )

    @property
    def budget(self) -> Optional[int]:
        nested = self.thinking.budget_tokens if isinstance(self.thinking, _Thinking) else None
        budget = _first(self.thinking_token_budget, self.thinking_budget, nested)
        return None if budget == -1 else budget

    def to_sampling_params(self, *args: Any, **options: Any) -> Any:
        params = super(ChatRequest, self._turn.without_our_part(self)).to_sampling_params(
            *args, **options
        )
        self._turn.steer(params)
        return params


def _first(*values: Optional[_T]) -> Optional[_T]:
    return next((value for value in values if value is not None), None)
