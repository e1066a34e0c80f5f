"""The request of POST /v1/responses, as far as this server reads it. Other fields are ignored."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from typing import Annotated, Any, Literal, Optional, TypeVar, Union

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

_T = TypeVar("_T")
# The chat route's limit. pydantic would write an error for each wrong item, on the event loop.
Many = Annotated[list[_T], Field(max_length=2**16, fail_fast=True)]
Name = Annotated[str, Field(min_length=1)]
Schema = dict[str, Any]

_STATELESS = "This server stores nothing. Send the whole conversation in `input`."
_NO_FILES = "This server stores and reads no files. Send text, or an image as `image_url`."
_NO_LOGPROBS = "Log-probabilities come only from /v1/chat/completions."
# Ignoring one of these would give the client another answer than it asked for.
_REFUSED_FIELDS = {
    **dict.fromkeys(("previous_response_id", "conversation", "prompt"), _STATELESS),
    "background": "This server stores no response to fetch later. Use `stream`.",
    "moderation": "This server moderates nothing.",
    "top_logprobs": _NO_LOGPROBS,
}
_REFUSED_ITEMS = {
    "item_reference": _STATELESS,
    "compaction": "Only the server that made it can read it. Send a summary as a message.",
}


class _Object(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """To OpenAI a null means the default, in every field."""
        if not isinstance(data, dict):
            return data
        return {name: value for name, value in data.items() if value is not None}


class FunctionTool(_Object):
    type: Literal["function"]
    name: Name
    description: Optional[str] = None
    parameters: Optional[Schema] = None
    strict: Optional[bool] = None


class Grammar(_Object):
    syntax: str = ""
    definition: str = ""


class CustomTool(_Object):
    """Its call has one text, in place of JSON arguments."""

    type: Literal["custom"]
    name: Name
    description: Optional[str] = None
    format: Grammar = Grammar()


class Namespace(_Object):
    type: Literal["namespace"]
    name: Name
    description: Optional[str] = None
    tools: Many[Annotated[Union[FunctionTool, CustomTool], Field(discriminator="type")]]


class ToolSearch(_Object):
    """The client looks for more tools, and answers with their definitions."""

    type: Literal["tool_search"]
    name: Literal["tool_search"] = "tool_search"
    description: Optional[str] = None
    parameters: Optional[Schema] = None


class HostedTool(_Object):
    """A tool that OpenAI defines or runs, such as web_search. The model isn't offered it."""

    type: Literal["hosted"]


def _mark_hosted(tool: Any) -> Any:
    kind = tool.get("type") if isinstance(tool, dict) else None
    if not isinstance(kind, str) or kind in ("function", "custom", "namespace"):
        return tool
    is_ours = kind == "tool_search" and tool.get("execution") == "client"
    return tool if is_ours else {"type": "hosted"}


Tool = Annotated[
    Union[FunctionTool, CustomTool, Namespace, ToolSearch, HostedTool],
    Field(discriminator="type"),
    BeforeValidator(_mark_hosted),
]


class TextPart(_Object):
    type: Literal["input_text", "output_text", "text", "summary_text", "reasoning_text"]
    text: str


class RefusalPart(_Object):
    type: Literal["refusal"]
    text: str = Field(alias="refusal")


class ImagePart(_Object):
    type: Literal["input_image"]
    image_url: str


def _refuse_files(part: Any) -> Any:
    if isinstance(part, dict) and (part.get("type") == "input_file" or part.get("file_id")):
        raise ValueError(_NO_FILES)
    return part


Part = Annotated[
    Union[TextPart, RefusalPart, ImagePart],
    Field(discriminator="type"),
    BeforeValidator(_refuse_files),
]
Content = Union[str, Many[Part]]


class Message(_Object):
    type: Literal["message"]
    role: Literal["user", "assistant", "system", "developer"]
    content: Content


class ReasoningItem(_Object):
    type: Literal["reasoning"]
    content: Many[TextPart] = []
    summary: Many[TextPart] = []


class FunctionCall(_Object):
    type: Literal["function_call"]
    call_id: str
    namespace: Optional[str] = None
    name: Name
    arguments: Union[str, Schema] = ""


class CustomCall(_Object):
    type: Literal["custom_tool_call"]
    call_id: str
    namespace: Optional[str] = None
    name: Name
    input: str


class CallOutput(_Object):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str = ""
    output: Content


class SearchCall(_Object):
    type: Literal["tool_search_call"]
    call_id: str = ""
    arguments: Any = None


class MoreTools(_Object):
    type: Literal["additional_tools", "tool_search_output"]
    call_id: str = ""
    tools: Many[Tool]


class HostedCall(_Object):
    """What another server's tools did. The message that follows has what came of it."""

    type: Literal[
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
        "mcp_list_tools",
        "mcp_call",
    ]


def _with_type(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    kind = item.get("type") or ("item_reference" if item.keys() == {"id"} else "message")
    if isinstance(kind, str) and kind in _REFUSED_ITEMS:
        raise ValueError(f"An item of type {kind} is not supported. {_REFUSED_ITEMS[kind]}")
    return {**item, "type": kind}


Call = Union[FunctionCall, CustomCall, SearchCall]
Item = Annotated[
    Union[Message, ReasoningItem, Call, CallOutput, MoreTools, HostedCall],
    Field(discriminator="type"),
    BeforeValidator(_with_type),
]


class ToolName(_Object):
    type: str
    namespace: Optional[str] = None
    name: Optional[str] = None


class ToolChoice(ToolName):
    """One tool, or of type allowed_tools several."""

    mode: Literal["none", "auto", "required"] = "auto"
    tools: Many[ToolName] = []


class Format(_Object):
    type: Literal["text", "json_object", "json_schema"]
    name: str = "answer"
    description: Optional[str] = None
    json_schema: Optional[Schema] = Field(default=None, alias="schema")
    strict: bool = False

    @model_validator(mode="after")
    def _check_schema(self) -> "Format":
        if self.type == "json_schema" and self.json_schema is None:
            raise ValueError("A format of type json_schema needs a `schema`.")
        return self


class TextOptions(_Object):
    format: Format = Format(type="text")


class ReasoningOptions(_Object):
    effort: Optional[Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]] = None
    summary: Optional[str] = None


class ResponsesRequest(_Object):
    model_config = ConfigDict(extra="allow")  # `to_chat` hands some of the others on.

    model: str
    input: Union[str, Many[Item]]
    instructions: Optional[str] = None
    tools: Many[Tool] = []
    tool_choice: Union[Literal["none", "auto", "required"], ToolChoice] = "auto"
    parallel_tool_calls: bool = True
    text: TextOptions = TextOptions()
    reasoning: ReasoningOptions = ReasoningOptions()
    max_output_tokens: Optional[Annotated[int, Field(ge=1)]] = None
    stream: bool = False
    include: Many[str] = []
    # These are only echoed.
    metadata: dict[str, str] = {}
    max_tool_calls: Optional[int] = None  # It counts the calls of hosted tools.
    prompt_cache_key: Optional[str] = None
    safety_identifier: Optional[str] = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_we_lack(cls, data: Any) -> Any:
        for name, why in _REFUSED_FIELDS.items() if isinstance(data, dict) else ():
            if data.get(name):
                raise ValueError(f"`{name}` is not supported. {why}")
        return data

    @model_validator(mode="after")
    def _check_include(self) -> "ResponsesRequest":
        if "message.output_text.logprobs" in self.include:
            raise ValueError(f"`include` asks for what this route lacks. {_NO_LOGPROBS}")
        return self

    @property
    def items(self) -> list[Item]:
        if isinstance(self.input, str):
            return [Message(type="message", role="user", content=self.input)]
        return self.input
