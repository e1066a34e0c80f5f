"""Run the parser as a streaming client would see it."""

import json
from pathlib import Path

from overlays.lib.qwen3_output.payload import Parser

# Model-written and model-labelled.
CASES_FILE = Path(__file__).with_name("cases.jsonl")
CASES = [json.loads(line) for line in CASES_FILE.read_text().splitlines()]


def tool(name="f", **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


def call(name="f", **values):
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def chunks(text, size):
    return [text[start : start + size] for start in range(0, len(text), size)] if size else [text]


def parse(pieces, thinking=False, tools=None, finish="stop"):
    parser = Parser(thinking, tools)
    deltas = [parser.feed(piece) for piece in ([pieces] if isinstance(pieces, str) else pieces)]
    last, reason = parser.finish(finish)
    deltas.append(last)
    calls = []
    for piece in (piece for delta in deltas for piece in delta.calls):
        if piece.name is not None:
            calls.append({"name": piece.name, "arguments": ""})
        assert piece.index == len(calls) - 1
        calls[-1]["arguments"] += piece.arguments
    return {
        "reasoning": "".join(delta.reasoning for delta in deltas),
        "content": "".join(delta.content for delta in deltas),
        "tool_calls": calls,
        "finish_reason": reason,
    }


def comparable(result):
    """In the form of a case's `expect`. JSON text keeps `1`, `1.0` and `true` apart."""

    def arguments(value):
        return json.dumps(json.loads(value) if isinstance(value, str) else value, sort_keys=True)

    return {
        "reasoning": (result["reasoning"] or "").strip() or None,
        "content": (result["content"] or "").strip() or None,
        "tool_calls": [(c["name"], arguments(c["arguments"])) for c in result["tool_calls"]],
    }
