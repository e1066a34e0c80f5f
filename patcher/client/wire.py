"""OpenAI's formats, as far as clients rely on them. Other fields are let through."""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from patcher.client.faults import Fault

Json = dict[str, Any]
Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0)]
FinishReason = Literal["stop", "length", "tool_calls", "content_filter", "function_call"]
_Shape = TypeVar("_Shape")


class Model(Struct):
    id: Name
    max_model_len: Annotated[int, Meta(ge=1)] | None = None  # vLLM's and SGLang's addition.
    root: str | None = None


class Models(Struct):
    data: Annotated[list[Model], Meta(min_length=1)]


class TokenDetails(Struct):
    cached_tokens: Count | None = None
    reasoning_tokens: Count | None = None


class Usage(Struct):
    prompt_tokens: Count
    completion_tokens: Count
    total_tokens: Count
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None

    @property
    def cached_tokens(self) -> int:
        return (self.prompt_tokens_details or TokenDetails()).cached_tokens or 0

    @property
    def reasoning_tokens(self) -> int:
        return (self.completion_tokens_details or TokenDetails()).reasoning_tokens or 0


class Function(Struct):
    name: str | None = None
    arguments: str | None = None


class ToolCall(Struct):
    """A whole call, or a piece of a streamed one."""

    index: Count | None = None
    id: str | None = None
    type: Literal["function"] | None = None
    function: Function | None = None


class Message(Struct):
    """A whole message, or a stream's delta."""

    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] | None = None

    @property
    def generated(self) -> str:
        """The message's reasoning, content and calls, as one text."""
        functions = (call.function for call in self.tool_calls or () if call.function)
        calls = "".join((f.name or "") + (f.arguments or "") for f in functions)
        return (self.reasoning_content or self.reasoning or "") + (self.content or "") + calls


class TopLogprob(Struct):
    token: str
    logprob: float | None = None


class TokenLogprob(Struct):
    token: str
    logprob: float
    top_logprobs: list[TopLogprob] | None = None

    @property
    def alternatives(self) -> list[tuple[str, float]]:
        return [(it.token, it.logprob) for it in self.top_logprobs or () if it.logprob is not None]


class Logprobs(Struct):
    content: list[TokenLogprob] | None = None  # For chat completions.
    token_logprobs: list[float | None] | None = None  # For text completions.


class Choice(Struct):
    index: Count
    message: Message | None = None
    delta: Message | None = None
    text: str | None = None
    logprobs: Logprobs | None = None
    finish_reason: FinishReason | None = None


class Completion(Struct):
    """A whole response, or one chunk of a stream."""

    id: Name
    object: str
    created: int
    model: str
    choices: list[Choice]
    usage: Usage | None = None


def decode(data: bytes, shape: type[_Shape], what: str, form: str = "OpenAI's format") -> _Shape:
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        came = f"{error}, in: {data.decode(errors='replace') or 'nothing'}"
        raise Fault(f"{what} in {form}", came) from None
