"""A chat's events as a response, however the model's text is cut up."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from overlays.api.chat_api.payload.events import Arguments, CallStart, Finish, KeepAlive
from overlays.api.responses_api.payload.protocol import ResponsesRequest
from overlays.api.responses_api.payload.response import ResponseWriter
from overlays.api.responses_api.payload.tools import Toolbox
from tests.overlays.parser.parsing import CASES, call, chunks, comparable
from tests.overlays.responses.asking import TOOLS, as_chat, flat
from tests.overlays.test_events import delta, events_of, reader

SCRIPT = [{"type": "custom", "name": "run"}]


def written(events, tools):
    toolbox = Toolbox(ResponsesRequest(model="llm", input="?", tools=tools))
    writer = ResponseWriter({}, toolbox)
    return [*(step for event in events for step in writer.write(event)), writer.end()]


def answer(output, tools, size=3, finish="stop", thinking=False):
    offered = Toolbox(ResponsesRequest(model="llm", input="?", tools=tools)).functions()
    lines = [*(delta(content=piece) for piece in chunks(output, size)), delta(finish)]
    return written(events_of(lines, reader(thinking, offered)), tools)


def output_of(steps):
    return steps[-1]["response"]["output"]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_each_case_gives_its_answer(case):
    tools = flat(case.get("tools") or [])
    for size in (0, 1, 40):
        steps = answer(case["output"], tools, size, case["finish"], case["thinking"])
        assert comparable(as_chat(steps[-1]["response"])) == comparable(case["expect"])


@pytest.mark.parametrize("size", range(1, 60, 7))
def test_text_after_a_call_does_not_get_into_its_arguments(size):
    made, after = output_of(answer(f"{call('weather', city='x')}\nDone, I think.", TOOLS, size))
    assert made["arguments"] == '{"city": "x"}'
    assert after["content"][0]["text"].strip() == "Done, I think."


@given(st.text(), st.integers(1, 9), st.booleans())
def test_a_custom_tools_input_is_decoded_as_it_comes(text, size, is_ascii):
    """The tree's own parser may cut inside an escape, and write a pair of surrogates."""
    pieces = chunks(json.dumps({"input": text}, ensure_ascii=is_ascii), size)
    events = [CallStart(0, 0, "1", "run"), *(Arguments(0, 0, piece) for piece in pieces)]
    steps = written([*events, Finish(0, "tool_calls", None)], SCRIPT)
    assert "".join(step.get("delta", "") for step in steps) == text
    assert output_of(steps)[0]["input"] == text


def test_a_custom_tools_one_parameter_may_have_any_name():
    assert output_of(answer(call("run", script="ls"), SCRIPT))[0]["input"] == "ls"
    assert output_of(answer(call("run", a=1, b=2), SCRIPT))[0]["input"] == '{"a": "1", "b": "2"}'


def test_half_of_a_script_is_never_handed_over():
    cut = call("run", input="rm -r /tmp/x").partition("tmp")[0]
    steps = answer(cut, SCRIPT, finish="length")
    assert (steps[-1]["type"], output_of(steps)) == ("response.incomplete", [])
    assert not [step for step in steps if step["type"].endswith(".done")]


def test_a_search_for_tools_has_its_arguments_as_an_object():
    tools = [{"type": "tool_search", "execution": "client"}]
    [made] = output_of(answer(call("tool_search", query="mail"), tools))
    assert (made["type"], made["arguments"]) == ("tool_search_call", {"query": "mail"})


def test_a_keep_alive_is_an_event():
    assert written([KeepAlive()], [])[0]["type"] == "response.in_progress"


@pytest.mark.parametrize("events", [[], [Finish(0, "abort", None)], [Finish(0, "error", None)]])
def test_an_answer_that_never_ends_is_not_completed(events):
    assert written(events, [])[-1]["type"] == "response.failed"
