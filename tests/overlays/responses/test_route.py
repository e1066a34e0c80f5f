"""/v1/responses in the patched tree's own server."""

import json
from itertools import pairwise

import pydantic
import pytest

from tests.overlays.conversations import PROSE, chat_server, tokens_in, user
from tests.overlays.parser.parsing import CASES, call
from tests.overlays.responses.asking import (
    TOOLS,
    as_chat,
    check_case,
    post,
    result_of,
    steps_in,
    streamed,
    whole,
)

both_ways = pytest.mark.parametrize("ask", [whole, streamed])
IMAGE = {"type": "input_image", "image_url": "data:image/png;base64,AAAA"}


@pytest.fixture
def server(servers, roots, tree):
    return chat_server(servers, roots(tree, patched=True))


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case["id"], marks=[pytest.mark.thorough] if place % 6 else [])
        for place, case in enumerate(CASES)
    ],
)
def test_case_through_the_sdk(server, case):
    check_case(server, case)


@both_ways
def test_a_tool_loop_stays_cached(server, ask):
    items, results, usages = [user("[loop]")], {"clock": "12:00", "weather": "Sunny"}, []
    for _ in range(3):
        response = ask(server, items, tools=TOOLS, instructions=f"Be {ask.__name__}.")
        calls = [item for item in response["output"] if item["type"] == "function_call"]
        items += [*response["output"], *(result_of(c, results[c["name"]]) for c in calls)]
        usages.append(response["usage"])
    assert as_chat(response)["content"] == "Sunny in 北京 at noon."
    for before, usage in pairwise(usages):
        assert usage["input_tokens_details"]["cached_tokens"] > before["input_tokens"] - 16
    assert usage["output_tokens_details"]["reasoning_tokens"] == len("It is known.\n")
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]


def test_the_events_come_in_the_documented_order(server):
    steps = steps_in(post(server, "[loop]", tools=TOOLS, stream=True))
    kinds = [step["type"].removeprefix("response.") for step in steps]
    assert [kind for before, kind in pairwise(["", *kinds]) if kind != before] == [
        *("created", "in_progress", "output_item.added", "reasoning_summary_part.added"),
        *("reasoning_summary_text.delta", "reasoning_summary_text.done"),
        *("reasoning_summary_part.done", "output_item.done"),
        *("output_item.added", "content_part.added", "output_text.delta", "output_text.done"),
        *("content_part.done", "output_item.done"),
        *("output_item.added", "function_call_arguments.delta", "function_call_arguments.done"),
        *("output_item.done", "completed"),
    ]


@both_ways
def test_custom_and_namespaced_tools_beside_hosted_ones(server, ask):
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "weather"},
        {"type": "namespace", "name": "home", "description": "", "tools": TOOLS[1:]},
    ]
    _, clock, weather = ask(server, "[two calls]", tools=tools)["output"]
    assert (clock["type"], clock["namespace"], clock["name"]) == ("function_call", "home", "clock")
    assert (weather["type"], weather["input"]) == ("custom_tool_call", "007")
    history = [user("?"), weather, result_of(weather, [{"type": "input_text", "text": "Sunny"}])]
    assert as_chat(ask(server, history, tools=tools))["content"] == "Sunny in 北京 at noon."


def test_a_tool_that_a_search_found_is_typed_and_leaves_the_cache_whole(server):
    tools = [{"type": "tool_search", "execution": "client"}]
    first = whole(server, "Find a tool.", tools=tools, max_output_tokens=1)["usage"]
    history = [
        user("Find a tool."),
        {"type": "tool_search_call", "call_id": "1", "arguments": {}},
        {"type": "tool_search_output", "call_id": "1", "tools": TOOLS},
        {"type": "function_call_output", "call_id": "2", "output": "12:00"},
    ]
    response = whole(server, history, tools=tools)
    assert json.loads(response["output"][-1]["arguments"]) == {"city": "北京", "days": 2}
    assert response["usage"]["input_tokens_details"]["cached_tokens"] > first["input_tokens"] - 32


def test_a_namespaced_tool_can_be_forced(server):
    lamp = {"type": "object", "properties": {}, "additionalProperties": False}
    home = [{"type": "function", "name": "lamp", "parameters": lamp}]
    tools = [*TOOLS, {"type": "namespace", "name": "home", "description": "", "tools": home}]
    fields = {"tool_choice": {"type": "function", "name": "lamp"}, "reasoning": {"effort": "none"}}
    [made] = whole(server, "?", tools=tools, **fields)["output"]
    assert (made["namespace"], made["name"], made["arguments"]) == ("home", "lamp", "{}")


def test_one_call_at_a_time_or_none(server):
    def called(**fields):
        return len(as_chat(whole(server, "[two calls]", tools=TOOLS, **fields))["tool_calls"])

    assert (called(), called(parallel_tool_calls=False), called(tool_choice="none")) == (2, 1, 0)


def test_structured_output_constrains_the_answer_and_not_the_reasoning(server):
    class Shoe(pydantic.BaseModel):
        size: pydantic.conint(ge=4, le=4)

    response = server.openai.responses.parse(model="llm", input="[json]", text_format=Shoe)
    assert response.output_parsed.size == 4  # The script says 3.
    assert response.output[0].content[0].text == "Not {JSON} yet."


@both_ways
def test_the_limit_leaves_a_response_incomplete(server, ask):
    limit = tokens_in(f"Both.\n</think>\n\n{call('clock')}\n{call('weather', city='007')}") - 30
    response = ask(server, "[two calls]", tools=TOOLS, max_output_tokens=limit)
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    statuses = [item["status"] for item in response["output"][1:]]
    assert (response["status"], statuses) == ("incomplete", ["completed", "incomplete"])
    with pytest.raises(json.JSONDecodeError):
        json.loads(response["output"][-1]["arguments"])


def test_effort_and_the_chat_routes_own_fields_reach_the_chat(server):
    off = whole(server, "[prose]", reasoning={"effort": "none"}, max_output_tokens=3)
    assert as_chat(off)["content"] == "Let"
    budget = as_chat(
        whole(server, "[endless]", max_output_tokens=9, extra_body={"thinking_budget": 3})
    )
    assert budget["reasoning"] == "aaa"
    assert as_chat(whole(server, "[prose]", max_output_tokens=10**6))["content"] == PROSE


def test_a_prompt_that_is_too_long_gets_the_code_that_codex_reads(server):
    refused = post(server, "a" * 9000)
    assert (refused.status_code, refused.json()["error"]["code"]) == (
        400,
        "context_length_exceeded",
    )
    first, *_, last = steps_in(post(server, "a" * 9000, stream=True))
    assert (first["type"], last["type"]) == ("response.created", "response.failed")
    assert last["response"]["error"]["code"] == "context_length_exceeded"


def message(*content, role="user"):
    return [{"role": role, "content": content}]


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        (
            {"previous_response_id": "resp_1"},
            "`previous_response_id` is not supported. This server",
        ),
        ({"conversation": "conv_1"}, "stores nothing"),
        ({"background": True}, "Use `stream`"),
        ({"top_logprobs": 2}, "/v1/chat/completions"),
        ({"include": ["message.output_text.logprobs"]}, "/v1/chat/completions"),
        ({"input": None}, "`input` is missing"),
        ({"input": []}, "at least one message"),
        ({"input": 3}, "`input` should be"),
        ({"input": [3]}, "`input[0]` should be an object"),
        ({"input": [{"id": "msg_1"}]}, "stores nothing"),
        ({"input": [{"type": "compaction", "encrypted_content": "x"}]}, "Send a summary"),
        ({"input": [{"type": "dance"}]}, "'dance'"),
        ({"input": [{"type": []}]}, "`input[0]"),
        ({"input": [{"type": "function_call", "call_id": "1"}]}, "`input[0].name` is missing"),
        ({"input": message(role="king")}, "`input[0].role`"),
        ({"input": message({"type": "input_text"})}, "`input[0].content[0].text` is missing"),
        ({"input": message({"type": "input_file", "file_id": "1"})}, "reads no files"),
        ({"input": message(IMAGE)}, "text only"),
        ({"input": [user("?")] * 70_000}, "limit of 65536 items"),
        ({"input": message(*[{"type": "text", "text": ""}] * 70_000)}, "at most 65536 items"),
        ({"tools": [{"type": "function"}]}, "`tools[0].name` is missing"),
        ({"tools": [{"name": "f"}]}, "`tools[0]`"),
        ({"tools": TOOLS, "tool_choice": {"type": "function", "name": "g"}}, "not in `tools`"),
        ({"tools": TOOLS, "tool_choice": {"type": "web_search"}}, "can't run"),
        ({"tools": [{"type": "web_search"}], "tool_choice": "required"}, "no tool can be offered"),
        ({"text": {"format": {"type": "json_schema"}}}, "needs a `schema`"),
        ({"reasoning": {"effort": "vast"}}, "`reasoning.effort`"),
        ({"max_output_tokens": 0}, "`max_output_tokens`"),
        ({"max_output_tokens": None, "max_tokens": [1]}, "`max_tokens` should be"),
        ({"temperature": -1}, "temperature"),
        ({"temperature": -1, "stream": True}, "temperature"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_why_in_openais_shape(server, fields, words):
    response = post(server, "?", **{"max_output_tokens": 1, **fields})
    error = response.json()["error"]
    assert (response.status_code, error["type"]) == (400, "invalid_request_error")
    assert words in error["message"]


@pytest.mark.parametrize("depth", [300, 900, 100_000])
@pytest.mark.parametrize("stream", ["true", "false"])
def test_deep_nesting_is_served_or_refused(server, depth, stream):
    tool = f'{{"type": "web_search", "filters": {"[" * depth}{"]" * depth}}}'
    body = f'{{"model": "llm", "input": "[sky]", "stream": {stream}, "tools": [{tool}]}}'
    response = server.http.post("/v1/responses", content=body)
    assert '"completed"' in response.text or "nested too deeply" in response.text


def test_a_number_that_json_lacks_is_refused(server):
    tool = '{"type": "web_search", "size": NaN}'
    body = f'{{"model": "llm", "input": "[sky]", "tools": [{tool}]}}'
    assert server.http.post("/v1/responses", content=body).status_code == 400


def test_an_unknown_model_is_not_found(server):
    assert post(server, "?", model="other").status_code == 404
