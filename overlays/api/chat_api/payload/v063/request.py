"""0.6.3's request classes, extended to take what today's clients send."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

import contextlib
from collections.abc import Collection, Sequence
from typing import Annotated, Any, Literal, Optional, TypeVar, Union

import pydantic
from pydantic import BaseModel, Field, ValidationError, field_validator, model_validator
from vllm.entrypoints.openai import protocol

from ..history import check_parts, checked_messages
from ..plain_words import in_plain_words
from ..request_fields import ThinkingConfig, ThinkingFields, read_allowed_tools
from .chat_utils import current_request
from .unknown_fields import ignore

_MAX_PROMPTS = 2048
_Request = TypeVar("_Request", bound=BaseModel)


class _Function(protocol.FunctionDefinition):
    strict: Optional[bool] = Field(default=None, exclude=True)  # Kept out of the prompt.


class _Tool(protocol.ChatCompletionToolsParam):
    function: _Function


class NewFields(ThinkingFields):
    """The fields that 0.6.3 lacks. A tree that has added one keeps its own type for it."""

    max_completion_tokens: Optional[int] = None
    include_reasoning: bool = True
    modalities: Optional[list[Literal["text"]]] = None
    mm_processor_kwargs: Optional[dict[str, Any]] = None

    @classmethod
    def read_leniently(cls, data: dict[str, Any]) -> "NewFields":
        """Read the fields, skipping values that only the tree's own field of that name takes."""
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

    _new_fields: NewFields = NewFields()
    _allowed: Optional[frozenset[str]] = None
    _unlisted_tools: Sequence[dict[str, Any]] = ()  # See `bridge`.
    _is_only_tokenized: bool = False
    # A ChatContext. The tree's handler passes only the request from step to step.
    _context: Any = None

    @model_validator(mode="before")
    @classmethod
    def check_tool_usage(cls, data: Any) -> Any:
        """Replaces the tree's validator, which may still repair a request but not refuse it."""
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            repaired = protocol.ChatCompletionRequest.check_tool_usage(dict(data))
            is_ours = data.get("tool_choice") in (None, "none", "auto")
            data = {**repaired, "tool_choice": data.get("tool_choice")} if is_ours else repaired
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
        given, allowed = read_allowed_tools(data)
        if given.get("continue_final_message") and given.get("add_generation_prompt") is None:
            given = {**given, "add_generation_prompt": False}
        if isinstance(nested := given.get("thinking"), dict):
            for name in nested.keys() - ThinkingConfig.model_fields.keys():
                ignore(name, nested[name])
        new = NewFields.read_leniently(given)
        try:
            request = _validate_chat(validate, given)
        except ValueError:
            # The tree's own `thinking`, say, may know fewer of the ways to write it.
            shared = new.model_fields_set & protocol.ChatCompletionRequest.model_fields.keys()
            if not shared:
                raise
            request = _validate_chat(validate, _without(given, shared))
            request.max_completion_tokens = new.max_completion_tokens
        request._new_fields, request._allowed = new, allowed
        if request.logprobs and request.top_logprobs is None:  # 0.6.3 would give no logprobs.
            request.top_logprobs = 0
        # A tree that knows max_completion_tokens may have capped it, or moved it to max_tokens.
        most = request.max_completion_tokens
        if most is not None and request.max_tokens == given.get("max_tokens"):
            request.max_tokens = most
        # A kit's handler may build a new request for each choice of the one that it is serving.
        if (first := current_request.get()) and first.messages == request.messages:
            request._new_fields, request._allowed = first._new_fields, first._allowed
            request._context = first._context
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
        """The tools that the answer may call."""
        listed = [
            {"function": {**tool.function.model_dump(), "strict": tool.function.strict}}
            for tool in self.tools or ()
            if self.tool_choice != "none" and self.allows(tool.function.name)
        ]
        unlisted = ({"function": {"strict": None, **t["function"]}} for t in self._unlisted_tools)
        return [*listed, *unlisted]

    def allows(self, name: str) -> bool:
        return self.named_tool in (None, name) and (self._allowed is None or name in self._allowed)

    def to_sampling_params(self, *args: Any, **options: Any) -> Any:
        if self._context is None:  # A kit's own route made this request, and serves it.
            return super().to_sampling_params(*args, **options)
        plain = self._context.request_for_vllm(self)
        params = super(ChatRequest, plain).to_sampling_params(*args, **options)
        self._context.constrain(params)
        return params


class CompletionRequest(protocol.CompletionRequest):
    _texts: Sequence[str] = ()  # The prompts as text, for an echo.

    @model_validator(mode="wrap")
    @classmethod
    def _check_body(cls, data: Any, validate: Any) -> Any:
        if not isinstance(data, dict):
            raise ValueError("The body must be a JSON object.")
        prompts = data.get("prompt")
        is_batch = isinstance(prompts, list) and prompts and not isinstance(prompts[0], int)
        if is_batch and len(data["prompt"]) > _MAX_PROMPTS:
            raise ValueError(f"`prompt` has more than the limit of {_MAX_PROMPTS} prompts.")
        return _validate_any_types(validate, data)


def _by_kind(body: Any, _: Any) -> Any:
    """Pick the request's class by its body. A plain union would report the errors of both."""
    is_chat = isinstance(body, dict) and "messages" in body
    return (ChatRequest if is_chat else protocol.TokenizeCompletionRequest).model_validate(body)


TokenizeRequest = Annotated[
    Union[protocol.TokenizeCompletionRequest, ChatRequest], pydantic.WrapValidator(_by_kind)
]


def convert_request(kind: type[_Request], request: Any) -> _Request:
    """A route that the tree has added may make its requests from the tree's own class."""
    if isinstance(request, kind):
        return request
    fields = request.model_dump(mode="json", exclude_unset=True, by_alias=True)
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise ValueError(in_plain_words(error.errors(), fields)) from None


def _validate_any_types(validate: Any, given: dict[str, Any]) -> Any:
    """Validate. The tree's validators read values before pydantic has checked their types."""
    try:
        return validate(dict(given))
    except (AttributeError, KeyError, TypeError) as error:
        for name in ("logprobs", "top_logprobs", "prompt_logprobs"):
            if not isinstance(given.get(name), (int, float, type(None))):
                raise ValueError(f"`{name}` has the wrong type.") from None
        raise ValueError(f"A field has the wrong type: {error}") from None


def _validate_chat(validate: Any, given: dict[str, Any]) -> Any:
    """Validate. The tree's validators may refuse or weaken `required`, so they never see it."""
    if given.get("tool_choice") != "required" or not given.get("tools"):
        return _validate_any_types(validate, given)
    request = _validate_any_types(validate, {**given, "tool_choice": "auto"})
    request.tool_choice = "required"
    return request


def _without(data: dict[str, Any], keys: Collection[object]) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}
