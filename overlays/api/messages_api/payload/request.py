"""What a client may send. Other fields are ignored, since each release of a client adds some."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from typing import Annotated, Any, Literal, Optional, TypeVar, Union

from pydantic import BaseModel, BeforeValidator, Field, model_validator

_T = TypeVar("_T")


def _as_blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


_FAIL_FAST = Field(fail_fast=True)  # Otherwise each wrong item of a huge list gets an error.
_Items = Annotated[list[_T], _FAIL_FAST]
_ByType = Annotated[_T, Field(discriminator="type")]
_Blocks = Annotated[list[_ByType[_T]], _FAIL_FAST, BeforeValidator(_as_blocks)]


class Text(BaseModel):
    type: Literal["text"]
    text: str


class Base64Source(BaseModel):
    type: Literal["base64"]
    media_type: Annotated[str, Field(pattern=r"^image/[\w.+-]+$")]
    data: str


class UrlSource(BaseModel):
    type: Literal["url"]
    url: str


class Image(BaseModel):
    type: Literal["image"]
    source: _ByType[Union[Base64Source, UrlSource]]


class TextSource(BaseModel):
    type: Literal["text"]
    data: str


class ContentSource(BaseModel):
    type: Literal["content"]
    content: _Blocks[Union[Text, Image]]


class Document(BaseModel):
    type: Literal["document"]
    source: _ByType[Union[TextSource, ContentSource]]
    title: Optional[str] = None
    context: Optional[str] = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_pdf(cls, data: Any) -> Any:
        source = data.get("source")
        if isinstance(source, dict) and source.get("type") in ("base64", "url", "file"):
            raise ValueError("This server can't read a PDF. Send its text, or its pages as images.")
        return data


class SearchResult(BaseModel):
    type: Literal["search_result"]
    source: str
    title: str
    content: _Blocks[Text]


class ToolReference(BaseModel):
    type: Literal["tool_reference"]
    tool_name: str


Readable = Union[Text, Image, Document, SearchResult, ToolReference]


class ToolResult(BaseModel):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Optional[_Blocks[Readable]] = None
    is_error: Optional[bool] = None


class Thinking(BaseModel):
    type: Literal["thinking", "redacted_thinking"]
    thinking: str = ""
    signature: Optional[str] = None


class ToolUse(BaseModel):
    type: Literal["tool_use"]
    id: str
    name: str
    input: dict[str, Any]


class UserMessage(BaseModel):
    role: Literal["user"]
    content: _Blocks[Union[Readable, ToolResult]]


class AssistantMessage(BaseModel):
    role: Literal["assistant"]
    content: _Blocks[Union[Text, Thinking, ToolUse]]


class SystemMessage(BaseModel):
    role: Literal["system"]
    content: _Blocks[Text]


Message = Annotated[
    Union[UserMessage, AssistantMessage, SystemMessage], Field(discriminator="role")
]


class Tool(BaseModel):
    type: Optional[str] = None
    name: str = ""
    description: Optional[str] = None
    input_schema: Optional[dict[str, Any]] = None
    strict: Optional[bool] = None
    defer_loading: Optional[bool] = None

    @property
    def is_custom(self) -> bool:
        """The others are Anthropic's own, which it runs itself or has trained its models on."""
        return self.type in (None, "custom")

    @model_validator(mode="after")
    def _check(self) -> "Tool":
        if self.is_custom and (not self.name or self.input_schema is None):
            raise ValueError("A tool needs a `name` and an `input_schema`.")
        return self


class ToolChoice(BaseModel):
    type: Literal["auto", "any", "tool", "none"]
    name: Optional[str] = None
    disable_parallel_tool_use: Optional[bool] = None


class ThinkingConfig(BaseModel):
    type: Literal["enabled", "adaptive", "between_tools", "disabled"]
    budget_tokens: Optional[Annotated[int, Field(ge=0)]] = None
    display: Optional[str] = None


class OutputFormat(BaseModel):
    type: Literal["json_schema"]
    json_schema: dict[str, Any] = Field(alias="schema")


class OutputConfig(BaseModel):
    effort: Optional[Literal["low", "medium", "high", "xhigh", "max"]] = None
    format: Optional[OutputFormat] = None


class Prompt(BaseModel):
    """The body of /v1/messages/count_tokens."""

    model: str
    messages: Annotated[_Items[Message], Field(min_length=1)]
    system: Optional[_Blocks[Text]] = None
    tools: Optional[_Items[Tool]] = None
    tool_choice: Optional[ToolChoice] = None
    thinking: Optional[ThinkingConfig] = None
    output_config: Optional[OutputConfig] = None
    chat_template_kwargs: Optional[dict[str, Any]] = None  # Not Anthropic's: as on the chat route.


class MessagesRequest(Prompt):
    max_tokens: Annotated[int, Field(ge=1)]
    stream: Optional[bool] = None
    stop_sequences: Optional[_Items[str]] = None
    temperature: Optional[float] = None
    top_p: Optional[float] = None
    top_k: Optional[int] = None
    output_format: Optional[OutputFormat] = None  # Where the beta had `output_config.format`.
