"""A chat request as today's clients send it."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from collections.abc import Collection
from typing import Any, Literal, Optional, Union

from pydantic import Field, PrivateAttr, ValidationError, field_validator, model_validator
from vllm.entrypoints.openai import protocol

from ..history import check_parts, checked_messages
from ..thinking import Thinking


class _Function(protocol.FunctionDefinition):
    strict: Optional[bool] = Field(default=None, exclude=True)  # No part of the prompt.


class _Tool(protocol.ChatCompletionToolsParam):
    function: _Function


class _StreamOptions(protocol.StreamOptions):
    include_obfuscation: Optional[Literal[False]] = None


class NewFields(Thinking):
    """The fields that 0.6.3 lacks. A tree that has added one keeps its own type for it."""

    max_completion_tokens: Optional[int] = None

    # These are for a provider's own bookkeeping, and ask nothing of the answer.
    store: Optional[bool] = None
    metadata: Optional[dict[str, Any]] = None
    service_tier: Optional[str] = None
    prompt_cache_key: Optional[str] = None
    prompt_cache_retention: Optional[str] = None
    safety_identifier: Optional[str] = None
    modalities: Optional[list[Literal["text"]]] = None

    @classmethod
    def understood(cls, data: dict[str, Any]) -> "NewFields":
        """Without the values that only the tree's own field of that name takes."""
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            foreign = {problem["loc"][0] for problem in error.errors()}
            return cls.model_validate(_without(data, foreign))


class ChatRequest(protocol.ChatCompletionRequest, NewFields):
    messages: list[dict[str, Any]]
    tools: Optional[list[_Tool]] = None
    tool_choice: Union[
        Literal["none", "auto", "required"], protocol.ChatCompletionNamedToolChoiceParam
    ] = "none"
    parallel_tool_calls: Optional[bool] = None
    stream_options: Optional[_StreamOptions] = None

    _new: NewFields = PrivateAttr(default_factory=NewFields)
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
        new = NewFields.understood(given)
        try:
            request = _validated(validate, given)
        except ValueError:
            # The tree's own `thinking`, say, may know fewer of the ways to write it.
            shared = new.model_fields_set & protocol.ChatCompletionRequest.model_fields.keys()
            if not shared:
                raise
            request = _validated(validate, _without(given, shared))
        request._new = new
        if new.max_completion_tokens is not None:
            request.max_tokens = new.max_completion_tokens
        if request.named_tool and not request.offered_tools():
            raise ValueError(f"`tool_choice` names {request.named_tool}, which is not in `tools`.")
        return request

    @field_validator("messages")
    @classmethod
    def _check_messages(cls, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        check_parts(messages)
        return checked_messages(messages)

    @classmethod
    def of(cls, request: Any) -> Any:
        """A route that the tree has added may make its requests from the tree's own class."""
        if isinstance(request, cls):
            return request
        fields = request.model_dump(mode="json", exclude_unset=True, by_alias=True)
        return cls.model_validate(fields)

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


def _validated(validate: Any, given: dict[str, Any]) -> Any:
    """The tree's own checks may refuse `required`, or weaken it, so they never see it."""
    is_required = given.get("tool_choice") == "required" and given.get("tools")
    try:
        request = validate({**given, "tool_choice": "auto"} if is_required else dict(given))
    except TypeError as error:  # The vendor's checks compare values before their types are known.
        raise ValueError(f"A field has the wrong type: {error}") from None
    if is_required:
        request.tool_choice = "required"
    return request


def _without(data: dict[str, Any], keys: Collection[object]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}
