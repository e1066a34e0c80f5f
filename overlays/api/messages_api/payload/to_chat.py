"""Translate a request into a body for the chat route."""

from __future__ import annotations

from vllm._overlays.chat_api.events import Json

from .conversation import chat_messages
from .request import MessagesRequest, OutputConfig, Prompt
from .tools import tool_fields


def chat_of(request: MessagesRequest, *, keeps_budget: bool) -> Json:
    """To Anthropic a thinking budget is a target, so a release that can't keep one does without."""
    fields = {"max_tokens", "stream", "temperature", "top_p", "top_k"}
    chat = {**prompt_of(request), **request.model_dump(include=fields, exclude_none=True)}
    if request.stop_sequences:
        chat["stop"] = request.stop_sequences
    if keeps_budget and request.thinking and request.thinking.type == "enabled":
        chat["thinking_token_budget"] = request.thinking.budget_tokens
    if wanted := (request.output_config or OutputConfig()).format or request.output_format:
        schema = {"name": "answer", "schema": wanted.json_schema}
        chat["response_format"] = {"type": "json_schema", "json_schema": schema}
    return chat


def prompt_of(request: Prompt) -> Json:
    """The fields that decide the prompt's tokens."""
    messages = chat_messages(request)
    chat = {
        "model": request.model,
        "messages": messages,
        **tool_fields(request),
        **_thinking(request),
    }
    if messages and messages[-1]["role"] == "assistant" and "tool_calls" not in messages[-1]:
        chat.update(continue_final_message=True, add_generation_prompt=False)
    if request.chat_template_kwargs:
        chat["chat_template_kwargs"] = request.chat_template_kwargs
    return chat


def _thinking(request: Prompt) -> Json:
    """Without either field the server's default holds, as at Anthropic the model's does."""
    fields: Json = {}
    if request.thinking:
        fields["enable_thinking"] = request.thinking.type != "disabled"
    if request.output_config and request.output_config.effort:
        fields["reasoning_effort"] = request.output_config.effort
    return fields
