"""The chat request that a request for a response stands for."""

from __future__ import annotations

from .history import chat_messages
from .protocol import Format, ResponsesRequest
from .tools import Json, Toolbox

# The chat route checks these, and gives each its meaning. Only the first two are OpenAI's here.
_HANDED_ON = (
    *("temperature", "top_p", "presence_penalty", "frequency_penalty", "repetition_penalty"),
    *("top_k", "min_p", "seed", "stop", "logit_bias", "min_tokens", "ignore_eos", "max_tokens"),
    *("chat_template_kwargs", "enable_thinking", "thinking", "reasoning_effort"),
    *("thinking_token_budget", "thinking_budget", "response_format", "priority", "cache_salt"),
)


def chat_request(request: ResponsesRequest, toolbox: Toolbox) -> Json:
    messages = list(chat_messages(request.items))
    if request.instructions:
        messages.insert(0, {"role": "system", "content": request.instructions})
    if not messages:
        raise ValueError("`input` must have at least one message.")
    own = {
        "model": request.model,
        "messages": messages,
        "stream": request.stream,
        "max_tokens": request.max_output_tokens,
        "reasoning_effort": request.reasoning.effort,
        "response_format": _response_format(request.text.format),
        **_tool_fields(request, toolbox),
    }
    given = {name: value for name, value in request if name in _HANDED_ON}
    return {**given, **{name: value for name, value in own.items() if value is not None}}


def _tool_fields(request: ResponsesRequest, toolbox: Toolbox) -> Json:
    choice = toolbox.chat_choice(request.tool_choice)
    fields = {"tool_choice": choice, "parallel_tool_calls": request.parallel_tool_calls}
    declared, found = toolbox.functions(), toolbox.functions(declared=False)
    if declared and choice == "auto":
        # The search's result defines those. In the list they would change the prompt's start.
        return {**fields, "tools": declared, "unlisted_tools": found}
    if declared or found:
        return {**fields, "tools": [*declared, *found]}
    if choice == "required":
        raise ValueError("`tool_choice` requires a call, but no tool can be offered.")
    return {}


def _response_format(wanted: Format) -> Json | None:
    if wanted.type != "json_schema":
        return None if wanted.type == "text" else {"type": wanted.type}
    schema = wanted.model_dump(by_alias=True, exclude={"type"})
    return {"type": wanted.type, "json_schema": schema}
