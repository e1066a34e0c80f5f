"""Run the server's own parser over saved outputs of a model."""

import json
import re
from pathlib import Path
from typing import Any

import msgspec

from patcher.errors import BadInput
from patcher.payloads import load_payload
from patcher.textfiles import json_lines, read_text

Tools = list[dict[str, Any]]
_FINISHES = {"stop": "stop", "tool_calls": "stop", "length": "length"}
_OPENS_WITH_A_CASE = re.compile(r'\s*\{[^\n]*"output"\s*:', re.IGNORECASE)


class Output(msgspec.Struct):
    output: str
    thinking: bool | None = False
    tools: Tools | None = None
    finish: str | None = None


def read_outputs(path: Path, thinking: bool | None, tools: Path | None) -> list[Output]:
    """The saved outputs in a file. `thinking` and `tools` apply only to plain text."""
    text = read_text(path)
    if path.suffix.lower() in (".jsonl", ".ndjson") or _OPENS_WITH_A_CASE.match(text):
        return [_case(place, fields) for place, fields in json_lines(text, path)]
    # Calls are recognised only when some tool is offered.
    offered = _read_tools(tools) if tools else [{"function": {"name": ""}}]
    return [Output(text, "</think>" in text if thinking is None else thinking, offered)]


def parse_output(output: Output, chunk: int) -> dict[str, Any]:
    parser = load_payload("qwen3-output").Parser(bool(output.thinking), output.tools)
    text, size = output.output, chunk or len(output.output) or 1
    reasoning, content = [], []
    calls: list[tuple[str, list[str]]] = []

    def collect(delta: Any) -> None:
        reasoning.append(delta.reasoning)
        content.append(delta.content)
        for piece in delta.calls:
            if piece.name is not None:
                calls.append((piece.name, []))
            calls[piece.index][1].append(piece.arguments)

    for start in range(0, len(text), size):
        collect(parser.feed(text[start : start + size]))
    last, reason = parser.finish(output.finish or "stop")
    collect(last)
    return {
        "reasoning": "".join(reasoning) or None,
        "content": "".join(content) or None,
        "tool_calls": [{"name": name, "arguments": "".join(pieces)} for name, pieces in calls],
        "finish_reason": reason,
    }


def _case(place: str, fields: dict[str, Any]) -> Output:
    try:
        case = msgspec.convert(fields, Output, strict=False)
    except ValueError as error:
        raise BadInput(f"{place}: {error}") from None
    finish = (case.finish or "stop").strip().lower()
    if finish not in _FINISHES:
        raise BadInput(f"{place}: `finish` is {case.finish!r}; expected stop or length")
    case.finish = _FINISHES[finish]
    return case


def _read_tools(path: Path) -> Tools:
    try:
        value = json.loads(read_text(path))
        return msgspec.convert(
            value.get("tools", [value]) if isinstance(value, dict) else value, Tools
        )
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path}: expected a JSON list of tools: {error}") from None
