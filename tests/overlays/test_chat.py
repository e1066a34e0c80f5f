"""serving.md's "What real clients send", in the patched tree's own server."""

import json

import jsonschema
import openai
import pytest

from tests.overlays.conversations import (
    PROSE,
    REPLIES,
    TOOLS,
    after_a_call,
    both_ways,
    chat_server,
    check_case,
    system,
    tokens_in,
    user,
)
from tests.overlays.parser.parsing import CASES
from tests.servers import assembled, parts

OFF = {"enable_thinking": False}


@pytest.fixture
def server(servers, roots, tree):
    return chat_server(servers, roots(tree, patched=True))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case_over_http(server, case):
    check_case(server, case)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_client_runs_a_tool_loop(server, streamed):
    messages, results, made = [user("[loop]")], {"clock": "12:00", "weather": "Sunny"}, []
    for _ in range(3):
        request = {"model": "llm", "messages": messages, "tools": TOOLS}
        if streamed:
            with server.openai.chat.completions.stream(**request) as stream:
                [choice] = stream.get_final_completion().choices
        else:
            [choice] = server.openai.chat.completions.create(**request).choices
        messages.append(choice.message)  # As it came, with whatever the client has added to it.
        for item in choice.message.tool_calls or []:
            made.append((item.id, item.function.name, json.loads(item.function.arguments)))
            result = results[item.function.name]
            messages.append({"role": "tool", "tool_call_id": item.id, "content": result})
    assert [item[1:] for item in made] == [("clock", {}), ("weather", {"city": "北京", "days": 2})]
    assert made[0][0] != made[1][0]
    assert (messages[1].reasoning_content, messages[1].content) == (
        "First the time.",
        "One moment.",
    )
    assert (choice.message.content, choice.finish_reason) == ("Sunny in 北京 at noon.", "stop")


def test_other_scripts_arrive_intact(server):
    assert both_ways(server, "[prose]")["content"] == PROSE


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({}, True),
        ({"tools": TOOLS}, True),
        ({"chat_template_kwargs": OFF}, False),
        (OFF, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "high"}, True),
        ({"thinking": False}, False),
        ({"thinking": True}, True),
        ({"thinking": "disabled"}, False),
        ({"thinking": {"type": "disabled"}}, False),
        ({"thinking": {"type": "enabled"}}, True),
        ({"thinking": {"enable": False}}, False),
        ({"reasoning_effort": "high", **OFF}, False),
    ],
    ids=str,
)
def test_thinking_switches(server, fields, thinks):
    result = parts(server.answer("[prose]", max_tokens=3, **fields))
    assert (result["reasoning"], result["content"]) == (("Let", "") if thinks else ("", "Let"))


@pytest.mark.parametrize(
    "fields",
    [
        {"thinking_token_budget": 3},
        {"thinking_budget": 3},
        {"thinking": {"type": "enabled", "budget_tokens": 3}},
    ],
    ids=str,
)
def test_a_budget_closes_the_reasoning_and_the_answer_follows(server, fields):
    result = both_ways(server, "[prose]", **fields)
    assert (result["reasoning"], result["finish_reason"]) == ("Let", "stop")
    assert result["content"].endswith(PROSE)


def test_tool_choice_none_makes_no_call(server):
    result = both_ways(server, "[two calls]", tools=TOOLS, tool_choice="none")
    assert (result["tool_calls"], result["finish_reason"]) == ([], "stop")


@pytest.mark.parametrize(("parallel", "names"), [(None, ["clock", "weather"]), (False, ["clock"])])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_parallel_tool_calls(server, choice, parallel, names):
    fields = {"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": parallel}
    result = both_ways(server, "[two calls]", **fields)
    assert [item["name"] for item in result["tool_calls"]] == names
    assert (result["reasoning"], result["finish_reason"]) == ("Both.", "tool_calls")


SCHEMA = {
    "type": "object",
    "properties": {
        "size": {"type": "integer", "minimum": 1, "maximum": 9},
        "unit": {"enum": ["m", "厘米"]},
        "note": {"type": ["string", "null"], "maxLength": 6},
    },
    "required": ["size"],
    "additionalProperties": False,
}
FORMAT = {"type": "json_schema", "json_schema": {"name": "box", "schema": SCHEMA, "strict": True}}
BOXES = [{"type": "function", "function": {"name": n, "parameters": SCHEMA}} for n in ("a", "b")]


@pytest.mark.parametrize("thinking", [OFF, {"thinking_budget": 20}], ids=["off", "on"])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": FORMAT},
        {"tools": BOXES, "tool_choice": "required"},
        {"tools": BOXES, "tool_choice": {"type": "function", "function": {"name": "b"}}},
    ],
    ids=["json_schema", "required", "named"],
)
def test_random_weights_are_held_to_the_schema(server, fields, seed, thinking):
    result = both_ways(server, "Unscripted.", seed=seed, temperature=1, **fields, **thinking)
    calls = result["tool_calls"]
    assert bool(calls) == ("tools" in fields)
    assert bool(result["reasoning"]) == (thinking is not OFF)
    for text in [item["arguments"] for item in calls] or [result["content"]]:
        jsonschema.validate(json.loads(text), SCHEMA)
    if isinstance(fields.get("tool_choice"), dict):
        assert [item["name"] for item in calls] == ["b"]
    assert result["finish_reason"] == ("tool_calls" if calls else "stop")


def test_each_choice_keeps_to_the_schema_on_its_own(server):
    chunks = server.chunks("Unscripted.", n=3, seed=1, temperature=1, response_format=FORMAT, **OFF)
    answers = [assembled(chunks, index)["content"] for index in range(3)]
    assert len(set(answers)) > 1
    for text in answers:
        jsonschema.validate(json.loads(text), SCHEMA)


@pytest.mark.parametrize("wanted", [FORMAT, {"type": "json_object"}], ids=lambda f: f["type"])
def test_a_format_holds_the_answer_and_not_the_reasoning(server, wanted):
    result = both_ways(server, "[json]", response_format=wanted)
    assert (result["reasoning"], result["content"]) == ("Not {JSON} yet.", '{"size": 3}')
    forced = parts(server.answer("[prose]", response_format=wanted, max_tokens=30))
    assert forced["content"].startswith("{")


def test_a_format_leaves_room_for_a_call(server):
    result = both_ways(server, "[two calls]", tools=TOOLS, response_format=FORMAT)
    assert len(result["tool_calls"]) == 2


def test_a_strict_tool_is_enforced_under_auto(server):
    """The script gives `city`, which this tool doesn't have."""
    strict = {
        "type": "function",
        "function": {"name": "weather", "parameters": SCHEMA, "strict": True},
    }
    result = parts(server.answer("[two calls]", tools=[strict, TOOLS[1]], seed=0, max_tokens=400))
    jsonschema.validate(json.loads(result["tool_calls"][1]["arguments"]), SCHEMA)


def rendered_length(server, messages, **fields):
    return server.answer(messages, max_tokens=1, **fields)["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("sent", "like", "more"),
    [
        (after_a_call(reasoning_content="four"), after_a_call(), 4),
        (after_a_call(reasoning="four"), after_a_call(), 4),
        (after_a_call({"city": "x"}), after_a_call(), 0),
        (after_a_call('{"city": "x'), after_a_call(), 0),
        (after_a_call('{"city": "x"'), after_a_call(), 0),
        (after_a_call("{"), after_a_call(""), 0),
        (
            [system("A"), system("B"), user("?"), system("C"), user("!")],
            [system("A\n\nB"), user("?"), user("<system>\nC\n</system>"), user("!")],
            0,
        ),
        ([system("A", "developer"), user("?")], [system("A"), user("?")], 0),
        ([user([{"type": "text", "text": "four"}])], [user("")], 4),
    ],
    ids=[
        *("reasoning_content", "reasoning", "mapping", "cut in a value", "cut after a value"),
        *("cut at the start", "several system messages", "developer", "text parts"),
    ],
)
def test_history_reaches_the_template(server, sent, like, more):
    assert rendered_length(server, sent) == rendered_length(server, like) + more


def test_newer_fields(server):
    fields = {"store": False, "metadata": {"a": "b"}, "service_tier": "auto", "audio": None}
    assert (
        server.answer("[prose]", max_completion_tokens=4, **fields)["usage"]["completion_tokens"]
        == 4
    )


def test_stop_logprobs_and_n(server):
    assert both_ways(server, "[prose]", stop=[" and"])["content"] == PROSE.partition(" and")[0]
    chunks = server.chunks("[two calls]", tools=TOOLS, logprobs=True, top_logprobs=2, n=2)
    for index in range(2):
        mine = [c for chunk in chunks for c in chunk["choices"] if c["index"] == index]
        counted = sum(len((choice["logprobs"] or {}).get("content", [])) for choice in mine)
        assert counted == tokens_in(REPLIES["[two calls]"]) + 1
        assert len(assembled(chunks, index)["tool_calls"]) == 2


def test_a_stop_string_inside_a_call_leaves_it_unrunnable(server):
    result = both_ways(server, "[two calls]", tools=TOOLS, stop=["7"])
    assert [item["arguments"] for item in result["tool_calls"]] == ["{}", '{"city": "00']
    assert result["finish_reason"] == "stop"
    closed = parts(server.answer("[two calls]", tools=TOOLS, stop=["</function>"]))
    assert (closed["tool_calls"][0]["arguments"], closed["finish_reason"]) == ("{}", "tool_calls")


def test_a_grammar_that_needs_a_stop_token_ends_there(server):
    fields = {"tools": TOOLS, "tool_choice": "required", "stop_token_ids": [ord("<")]}
    assert "\0" not in parts(server.answer("[two calls]", **fields))["content"]


def test_a_completion_takes_a_null_length(server):
    body = {"model": "llm", "prompt": "[endless]", "max_tokens": None}
    assert server.http.post("/v1/completions", json=body).json()["choices"][0]["text"] == "a" * 16


def test_an_answer_runs_to_the_end_of_the_window(server):
    usage = server.answer("[endless]" + "b" * 8100, max_tokens=8192)["usage"]
    assert usage["total_tokens"] == 8192


def test_usage(server):
    question = "[prose]" + " Some more." * 70
    first = server.answer(question, n=2)["usage"]
    *chunks, last = server.chunks(question, n=2, stream_options={"include_usage": True})
    assert all(chunk["usage"] is None for chunk in chunks)
    assert last["choices"] == []

    prompt, completion = first["prompt_tokens"], 2 * (tokens_in(REPLIES["[prose]"]) + 1)
    assert first.pop("prompt_tokens_details")["cached_tokens"] <= 16
    assert last["usage"].pop("prompt_tokens_details")["cached_tokens"] == (prompt - 1) // 16 * 16
    assert first == last["usage"]
    assert first == {
        "prompt_tokens": prompt,
        "completion_tokens": completion,
        "total_tokens": prompt + completion,
        "completion_tokens_details": {"reasoning_tokens": 2 * len("Let me see.\n")},
    }


IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
UNENFORCEABLE = {"name": "x", "schema": {"type": "array", "uniqueItems": True}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"messages": []}, "at least one message"),
        ({"messages": [{"content": "x"}]}, "role"),
        ({"messages": [user(3)]}, "content"),
        ({"messages": [user([IMAGE])]}, "text only"),
        ({"messages": [system("only")]}, "no question"),
        ({"messages": [user("x" * 9000)]}, "context length"),
        ({"top_p": 1.1}, "top_p"),
        ({"temperature": -1}, "temperature"),
        ({"model": "other"}, "does not exist"),
        ({"n": 5}, "--max-num-seqs is 4"),
        ({"max_tokens": 0}, "from 1 to 8192"),
        ({"max_completion_tokens": 8193}, "from 1 to 8192"),
        ({"logprobs": True, "top_logprobs": 99}, "logprobs"),
        ({"logprobs": True, "top_logprobs": "x"}, "wrong type"),
        ({"tool_choice": "required"}, "needs `tools`"),
        ({"tools": TOOLS, "tool_choice": {"function": {"name": "x"}}}, "not in `tools`"),
        ({"response_format": {"type": "json_schema", "json_schema": UNENFORCEABLE}}, "uniqueItems"),
        ({"response_format": FORMAT, "min_tokens": 99}, "min_tokens"),
        ({"temperature": float("nan")}, "temperature is nan"),
        ({"repetition_penalty": 1e-50}, "repetition_penalty"),
        ({"response_format": FORMAT, "guided_choice": ["a"]}, "can't be combined"),
        ({"use_beam_search": True}, "Beam search"),
        ({"thinking": "maybe"}, "thinking"),
        ({"web_search_options": {}}, "web_search_options"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_its_reason_and_the_engine_lives(server, fields, reason, stream):
    body = json.dumps({"model": "llm", "messages": [user("?")], "stream": stream, **fields})
    response = server.http.post(
        "/v1/chat/completions", content=body, headers={"content-type": "application/json"}
    )
    assert response.status_code in (400, 404)
    assert reason in response.json()["message"]
    assert parts(server.answer("[prose]", max_tokens=3))["reasoning"] == "Let"


@pytest.mark.parametrize("body", ["", "{}", "[]", "3", "{"])
def test_a_body_that_is_no_request(server, body):
    headers = {"content-type": "application/json"}
    assert (
        server.http.post("/v1/chat/completions", content=body, headers=headers).status_code == 400
    )


def test_the_client_raises_its_own_error(server):
    with pytest.raises(openai.BadRequestError, match="max-num-seqs"):
        server.openai.chat.completions.create(model="llm", messages=[user("?")], n=9, stream=True)
