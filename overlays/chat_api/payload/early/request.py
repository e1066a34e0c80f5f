"""A chat request as today's clients send it."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from typing import Any, Literal, Optional, Union

from pydantic import Field, PrivateAttr, field_validator, model_validator
from vllm.entrypoints.openai import protocol

from ..history import check_parts, checked_messages
from ..thinking import Thinking


class _Function(protocol.FunctionDefinition):
    strict: Optional[bool] = Field(default=None, exclude=True)  # No part of the prompt.


class _Tool(protocol.ChatCompletionToolsParam):
    function: _Function


class _StreamOptions(protocol.StreamOptions):
    include_obfuscation: Optional[Literal[False]] = None


class ChatRequest(Thinking, protocol.ChatCompletionRequest):
    messages: list[dict[str, Any]]
    tools: Optional[list[_Tool]] = None
    tool_choice: Union[
        Literal["none", "auto", "required"], protocol.ChatCompletionNamedToolChoiceParam
    ] = "none"
    parallel_tool_calls: Optional[bool] = None
    stream_options: Optional[_StreamOptions] = None
    max_completion_tokens: Optional[int] = None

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
        check_parts(messages)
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

    def to_sampling_params(self, *args: Any, **options: Any) -> Any:
        params = super(ChatRequest, self._turn.without_our_part(self)).to_sampling_params(
            *args, **options
        )
        self._turn.steer(params)
        return params
