"""Translate messages of blocks into a chat's messages."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

from vllm._overlays.chat_api.events import Json
from vllm._overlays.chat_api.system_messages import without_billing_header

from . import request as blocks
from .signatures import thinking_in
from .tools import function_of


def chat_messages(request: blocks.Prompt) -> list[Json]:
    messages = list(_system(request.system or []))
    tools = {tool.name: tool for tool in request.tools or ()}
    # Messages of one role in a row are one turn.
    for role, turn in itertools.groupby(request.messages, lambda message: message.role):
        content = [_expanded(block, tools) for message in turn for block in message.content]
        if role == "user" and messages:
            content = _in_order_of(messages[-1].get("tool_calls", []), content)
        messages += _BY_ROLE[role](content)
    if messages and messages[-1] == {"role": "assistant", "content": ""}:
        del messages[-1]  # There is nothing to continue.
    return without_billing_header(messages)


def _expanded(block: Any, tools: dict[str, blocks.Tool]) -> Any:
    """A reference to a tool becomes that tool's definition."""
    if isinstance(block, blocks.ToolResult):
        content = [_expanded(inner, tools) for inner in block.content or ()]
        return block.model_copy(update={"content": content})
    if not isinstance(block, blocks.ToolReference):
        return block
    tool = tools.pop(block.tool_name, None)  # Once only, or a small body could make a huge prompt.
    shown = json.dumps(function_of(tool), ensure_ascii=False) if tool else block.tool_name
    return blocks.Text(type="text", text=f"<tools>\n{shown}\n</tools>")


def _in_order_of(calls: list[Json], content: list[Any]) -> list[Any]:
    """The template shows no ids, so only their order tells the model which result is whose."""
    places = {call["id"]: place for place, call in enumerate(calls)}
    return sorted(content, key=lambda one: places.get(getattr(one, "tool_use_id", ""), len(calls)))


def _system(content: list[Any]) -> Iterator[Json]:
    if text := _content(content):
        yield {"role": "system", "content": text}


def _user(content: list[Any]) -> Iterator[Json]:
    results = [block for block in content if isinstance(block, blocks.ToolResult)]
    rest = [block for block in content if not isinstance(block, blocks.ToolResult)]
    for result in results:
        mark = [blocks.Text(type="text", text="The tool failed.")] if result.is_error else []
        text = _content([*mark, *(result.content or ())])
        yield {"role": "tool", "tool_call_id": result.tool_use_id, "content": text}
    if results and all(map(_is_reminder, rest)):
        # As a user's turn it would end the tool loop, whose reasoning the template then drops.
        yield from _system(rest)
    else:
        yield {"role": "user", "content": _content(rest)}


def _is_reminder(block: Any) -> bool:
    """Claude Code's own note to the model."""
    return isinstance(block, blocks.Text) and block.text.lstrip().startswith("<system-reminder>")


def _assistant(content: list[Any]) -> Iterator[Json]:
    texts, thoughts, calls = [], [], []
    for block in content:
        if isinstance(block, blocks.Text):
            texts.append(block.text)
        elif isinstance(block, blocks.Thinking):
            thoughts.append(block.thinking or thinking_in(block.signature or ""))
        else:
            function = {"name": block.name, "arguments": json.dumps(block.input)}
            calls.append({"id": block.id, "type": "function", "function": function})
    given = {"reasoning_content": "".join(thoughts), "tool_calls": calls}
    yield {"role": "assistant", "content": "".join(texts), **{k: v for k, v in given.items() if v}}


_BY_ROLE = {"system": _system, "user": _user, "assistant": _assistant}


def _content(content: Iterable[Any]) -> str | list[Json]:
    """Plain text unless there is an image, since releases differ in how they join parts."""
    parts: list[Json] = []
    for is_text, run in itertools.groupby(_pieces(content), lambda piece: isinstance(piece, str)):
        if is_text:
            parts.append({"type": "text", "text": "\n\n".join(filter(None, map(str, run)))})
        else:
            parts += ({"type": "image_url", "image_url": url} for url in run)
    if any(part["type"] == "image_url" for part in parts):
        return parts
    return parts[0]["text"] if parts else ""


def _pieces(content: Iterable[Any]) -> Iterator[str | Json]:
    """Each text, and each image's `image_url`."""
    for block in content:
        if isinstance(block, blocks.Text):
            yield block.text
        elif isinstance(block, blocks.Image):
            yield {"url": _url(block.source)}
        elif isinstance(block, blocks.SearchResult):
            yield from (block.title, block.source, *_pieces(block.content))
        else:
            yield from (block.title or "", block.context or "")
            source = block.source
            yield from [source.data] if source.type == "text" else _pieces(source.content)


def _url(source: blocks.Base64Source | blocks.UrlSource) -> str:
    return source.url if source.type == "url" else f"data:{source.media_type};base64,{source.data}"
