"""One agent's session, as each of the three routes is sent it."""

import json

from patcher.client.wire import Json

TOOLS = 100
_THOUGHT, _SAID = "That file may hold it. " * 3, "I will read it."
_RESULT = 'def parse(text):\n    return text.split(",")\n' * 4
_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
_ARGUMENTS = {"path": "src/parse.py"}
_QUESTION = {"role": "user", "content": "Find the bug."}


def _tools(schema_key: str) -> list[Json]:
    about = "Reads a file, and returns its text."
    return [{"name": f"read_{n}", "description": about, schema_key: _SCHEMA} for n in range(TOOLS)]


def chat(turns: int) -> Json:
    def turn(id_: str) -> list[Json]:
        function = {"name": "read_0", "arguments": json.dumps(_ARGUMENTS)}
        calls = [{"id": id_, "type": "function", "function": function}]
        said = {"content": _SAID, "reasoning_content": _THOUGHT, "tool_calls": calls}
        result = {"role": "tool", "tool_call_id": id_, "content": _RESULT}
        return [{"role": "assistant", **said}, result]

    return {
        "messages": [_QUESTION, *(message for n in range(turns) for message in turn(str(n)))],
        "tools": [{"type": "function", "function": tool} for tool in _tools("parameters")],
        "stream_options": {"include_usage": True},
    }


def messages(turns: int) -> Json:
    def turn(id_: str) -> list[Json]:
        said = [
            {"type": "thinking", "thinking": _THOUGHT, "signature": ""},
            {"type": "text", "text": _SAID},
            {"type": "tool_use", "id": id_, "name": "read_0", "input": _ARGUMENTS},
        ]
        result = {"type": "tool_result", "tool_use_id": id_, "content": _RESULT}
        return [{"role": "assistant", "content": said}, {"role": "user", "content": [result]}]

    return {
        "messages": [_QUESTION, *(message for n in range(turns) for message in turn(str(n)))],
        "tools": _tools("input_schema"),
        "max_tokens": 32_000,
    }


def responses(turns: int) -> Json:
    def turn(id_: str) -> list[Json]:
        function = {"name": "read_0", "arguments": json.dumps(_ARGUMENTS)}
        return [
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": _THOUGHT}]},
            {"role": "assistant", "content": [{"type": "output_text", "text": _SAID}]},
            {"type": "function_call", "call_id": id_, **function},
            {"type": "function_call_output", "call_id": id_, "output": _RESULT},
        ]

    return {
        "input": [_QUESTION, *(item for n in range(turns) for item in turn(str(n)))],
        "tools": [{"type": "function", **tool} for tool in _tools("parameters")],
    }


BY_PATH = {"/v1/chat/completions": chat, "/v1/messages": messages, "/v1/responses": responses}
