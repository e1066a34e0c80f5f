"""The tree's response is read into typed events, which OpenAI's protocol or another renders."""

import asyncio
import json
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from overlays.api.chat_api.payload import events
from overlays.api.chat_api.payload.openai_chat import render_response, render_stream
from overlays.api.chat_api.payload.response_reader import ResponseReader
from overlays.api.chat_api.payload.usage import TokenCounter
from overlays.api.chat_api.payload.v064_plus.anthropic import one_event_each
from overlays.lib.qwen3_output.payload import Parser
from patcher.tree.layout import APP
from tests.overlays.conversations import REPLIES, TOOLS, user
from tests.overlays.parser.parsing import CASES, chunks, comparable
from tests.servers import PARSERS, started
from tests.support import copy_root, write

DONE = "data: [DONE]\n\n"
USAGE = {"prompt_tokens": 9, "completion_tokens": 4, "prompt_tokens_details": {"cached_tokens": 8}}


def reader(thinking=False, tools=None, **options):
    return ResponseReader(lambda: Parser(thinking, tools), TokenCounter(None), **options)


def line(body):
    return f"data: {json.dumps(body)}\n\n"


def delta(finish=None, **fields):
    return line({"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]})


def through(lines, *steps):
    async def source():
        for item in lines:
            yield item

    async def collect(stream):
        for step in steps:
            stream = step(stream)
        return [item async for item in stream]

    return asyncio.run(collect(source()))


def events_of(lines, read):
    return [event for chunk in through(lines, read.read_stream) for event in chunk.events]


def bodies(lines):
    return [json.loads(item[6:]) if item.startswith("data: {") else item for item in lines]


def assemble(named_events):
    """A protocol's whole job: it sees no SSE, none of OpenAI's JSON and no markup."""
    result = {"reasoning": "", "content": "", "tool_calls": []}
    for kind, event in named_events:
        if kind in ("Reasoning", "Text"):
            result["reasoning" if kind == "Reasoning" else "content"] += event["text"]
        elif kind == "CallStart":
            assert event["index"] == len(result["tool_calls"])
            result["tool_calls"].append({"name": event["name"], "arguments": ""})
        elif kind == "Arguments":
            result["tool_calls"][event["index"]]["arguments"] += event["text"]
        elif kind in ("Finish", "Usage"):
            result[kind] = event
    return result


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_the_events_alone_give_the_answer(case):
    lines = [*(delta(content=piece) for piece in chunks(case["output"], 3)), delta(case["finish"])]
    found = events_of(lines, reader(case["thinking"], case.get("tools")))
    result = assemble((type(event).__name__, vars(event)) for event in found)
    assert comparable(result) == comparable(case["expect"])
    assert found[-1].reason == ("tool_calls" if result["tool_calls"] else case["finish"])


def test_the_trees_own_parsing_becomes_events_and_goes_out_as_it_came():
    first = {"index": 0, "id": "theirs", "function": {"name": "f", "arguments": "{"}, "own": 1}
    second = {"index": 0, "function": {"name": "f", "arguments": "}"}}
    lines = [delta(reasoning="Hm."), delta(tool_calls=[first]), delta("stop", tool_calls=[second])]
    assert events_of(lines, reader(True)) == [
        events.Reasoning(0, "Hm."),
        events.CallStart(0, 0, "theirs", "f"),
        events.Arguments(0, 0, "{"),
        events.Arguments(0, 0, "}"),
        events.Finish(0, "stop", None),
    ]
    assert bodies(through(lines, reader(True).read_stream, render_stream)) == bodies(lines)


def test_a_vendors_fields_comments_and_errors_are_kept():
    choice = {"index": 0, "delta": {"content": "Hi", "mood": "fine"}, "logprobs": None, "own": 2}
    error = {"message": "It broke.", "code": 500}
    lines = [line({"own": 1, "choices": [choice]}), ": theirs\n\n", line({"error": error}), DONE]
    assert bodies(through(lines, reader().read_stream, render_stream)) == bodies(lines)
    *found, done = events_of(lines, reader())
    assert found == [events.Text(0, "Hi"), events.KeepAlive(": theirs\n\n"), events.Error(error)]
    assert isinstance(done, events.Done)


def test_a_chunk_whose_text_is_held_back_goes_out_only_for_its_logprobs():
    scored = {"index": 0, "delta": {"content": "_call"}, "logprobs": {"content": [{"token": "x"}]}}
    lines = [delta(content="<tool"), line({"choices": [scored]})]
    rendered = through(lines, reader(tools=TOOLS).read_stream, render_stream)
    assert bodies(rendered) == [{"choices": [{**scored, "delta": {}}]}]


def test_a_whole_response_has_each_choices_events_and_the_usage():
    counter = TokenCounter(
        SimpleNamespace(decode=lambda ids: "".join(["a", "</think>"][n] for n in ids))
    )
    outputs = [SimpleNamespace(index=1, token_ids=[0, 0, 1, 0])]
    through([SimpleNamespace(outputs=outputs)], counter.watch)
    choices = [
        {"index": 1, "message": {"content": "<think>aa</think>a"}, "finish_reason": "length"},
        {"index": 0, "message": {"content": "b"}, "finish_reason": "stop", "stop_reason": "!"},
    ]
    read = ResponseReader(lambda: Parser(None), counter).read_response
    chunk = read({"choices": choices, "usage": USAGE})
    assert chunk.events == [
        *(events.Text(0, "b"), events.Finish(0, "stop", "!")),
        *(events.Reasoning(1, "aa"), events.Text(1, "a"), events.Finish(1, "length", None)),
        events.Usage(prompt_tokens=9, completion_tokens=4, cached_tokens=8, reasoning_tokens=2),
    ]
    assert [choice["message"] for choice in render_response(chunk)["choices"]] == [
        {"content": "b"},
        {"content": "a", "reasoning": "aa", "reasoning_content": "aa"},
    ]


def test_the_releases_anthropic_converter_gets_one_thing_in_each_chunk():
    lines = [delta("stop", role="assistant", content=REPLIES["[loop]"])]
    steps = reader(True, TOOLS).read_stream, one_event_each, render_stream
    choices = [body["choices"][0] for body in bodies(through(lines, *steps))]
    assert [sorted(choice["delta"]) for choice in choices] == [
        *(["role"], ["reasoning", "reasoning_content"], ["content"]),
        *(["tool_calls"], ["tool_calls"], []),
    ]
    assert [choice["finish_reason"] for choice in choices] == [None] * 5 + ["tool_calls"]


def serving_lines(root, folder, *flags):
    root = copy_root(root, folder / "root")
    overlays = next(root.rglob("vllm/_overlays"))
    shutil.copy(Path(__file__).with_name("lines_protocol.py"), overlays.parent)
    app = next(filter(Path.exists, (overlays.parent / file for file in reversed(APP.usual))))
    hook = "from vllm.lines_protocol import with_lines\n@with_lines\n"
    write(app, re.sub(r"(?m)^(?=(@.*\n)*def build_app)", hook, app.read_text(), count=1))
    return started(folder, root, *flags, replies=REPLIES)


def ask(server, question, *, stream, **fields):
    body = {"model": "llm", "messages": [user(question)], "stream": stream, **fields}
    response = server.http.post("/lines", json=body)
    assert response.status_code == 200, response.text
    return assemble(map(json.loads, response.text.splitlines()))


def check_another_protocol(root, folder):
    with serving_lines(root, folder, *PARSERS) as server:
        whole = ask(server, "[two calls]", tools=TOOLS, stream=False)
        assert ask(server, "[two calls]", tools=TOOLS, stream=True) == whole
        assert (whole["reasoning"], whole["Finish"]["reason"]) == ("Both.", "tool_calls")
        assert whole["tool_calls"][1] == {"name": "weather", "arguments": '{"city": "007"}'}
        usage = server.answer("[two calls]", tools=TOOLS)["usage"]
        assert whole["Usage"]["completion_tokens"] == usage["completion_tokens"]
        assert whole["Usage"]["reasoning_tokens"] == len("Both.\n")
        refused = server.http.post("/lines", json={"model": "other", "messages": [user("?")]})
        assert (refused.status_code, "does not exist" in refused.json()["why"]) == (404, True)

        chat = {"model": "llm", "messages": [user("[two calls]")], "tools": TOOLS}
        counted = server.http.post("/lines/count", json=chat).json()
        assert counted == {"tokens": usage["prompt_tokens"]}
        assert ask(server, "[two calls]", tools=TOOLS, stream=False, max_tokens=10**6) == whole
        long = {"model": "llm", "messages": [user("a" * 40_000)], "max_tokens": 9}
        assert server.http.post("/lines", json=long).json()["is_too_long"]


def test_another_protocol_is_served_on_0_6_3(roots, tree, tmp_path):
    check_another_protocol(roots(tree, patched=True), tmp_path)


@pytest.mark.thorough
def test_another_protocol_needs_none_of_our_flags(roots, tmp_path):
    with serving_lines(roots(patched=True), tmp_path) as server:
        whole = ask(server, "[prose]", stream=False)
        assert ask(server, "[prose]", stream=True) == whole
        assert whole["content"] == REPLIES["[prose]"]
