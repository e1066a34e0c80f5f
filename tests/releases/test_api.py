"""The chat layer in later releases' own servers, beyond the parser's cases."""

import json

import pytest

from tests.overlays.conversations import (
    REPLIES,
    TOOLS,
    after_a_call,
    both_ways,
    system,
    tokens_in,
    user,
)
from tests.overlays.test_events import check_another_protocol
from tests.servers import assembled, parts


@pytest.mark.parametrize("streamed", [False, True])
def test_the_openai_client_runs_a_tool_loop(server, streamed):
    chat = server.openai.chat.completions
    messages, made = [user("[loop]")], []
    for _ in range(3):
        request = {"model": "llm", "messages": messages, "tools": TOOLS}
        if streamed:
            with chat.stream(**request) as stream:
                [choice] = stream.get_final_completion().choices
        else:
            [choice] = chat.create(**request).choices
        messages.append(choice.message)
        for item in choice.message.tool_calls or []:
            made.append((item.function.name, json.loads(item.function.arguments)))
            result = {"clock": "12:00", "weather": "Sunny"}[item.function.name]
            messages.append({"role": "tool", "tool_call_id": item.id, "content": result})
    assert made == [("clock", {}), ("weather", {"city": "北京", "days": 2})]
    assert (choice.message.content, choice.finish_reason) == ("Sunny in 北京 at noon.", "stop")


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({"store": False, "metadata": {"a": "b"}, "unheard_of": None}, True),
        ({"enable_thinking": False}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "high"}, True),
        ({"thinking": {"type": "disabled"}}, False),
        ({"thinking": {"type": "disabled", "clear_thinking": False}}, False),
        ({"thinking": False, "chat_template_kwargs": {"enable_thinking": True}}, True),
    ],
    ids=str,
)
def test_thinking_switches(server, fields, thinks):
    result = parts(server.answer("[prose]", max_completion_tokens=3, **fields))
    assert (result["reasoning"], result["content"]) == (("Let", "") if thinks else ("", "Let"))


@pytest.mark.parametrize("name", ["reasoning_content", "reasoning"])
def test_earlier_reasoning_and_a_cut_call_reach_the_template(server, name):
    made = {"id": "1", "index": 0, "function": {"name": "weather", "arguments": '{"city": "x'}}
    assistant = {"role": "assistant", "content": None, name: "Remembered.", "tool_calls": [made]}
    messages = [user("?"), assistant, {"role": "tool", "tool_call_id": "1", "content": "Rain"}]
    assert parts(server.answer(messages, tools=TOOLS))["content"] == "Yes."


def test_system_and_developer_messages_are_merged_for_the_template(server):
    messages = [
        {"role": "system", "content": "One."},
        {"role": "developer", "content": [{"type": "text", "text": "Two."}]},
        {"role": "user", "content": "?"},
    ]
    assert parts(server.answer(messages))["reasoning"] == "Merged."


def test_a_late_system_message_stays_and_a_billing_header_goes(server):
    def length(*messages):
        return server.answer(list(messages), max_tokens=1)["usage"]["prompt_tokens"]

    billed = system("x-anthropic-billing-header: cc_version=2.1.1; cch=1;\nA")
    late = user("<system>\nB\n</system>")
    assert length(billed, user("?"), system("B")) == length(system("A"), user("?"), late)


@pytest.mark.parametrize(
    ("fields", "names"),
    [
        ({}, ["clock", "weather"]),
        ({"parallel_tool_calls": False}, ["clock"]),
        ({"tool_choice": "none"}, []),
    ],
    ids=str,
)
def test_which_calls_come(server, fields, names):
    result = both_ways(server, "[two calls]", tools=TOOLS, **fields)
    assert ([item["name"] for item in result["tool_calls"]], result["reasoning"]) == (
        names,
        "Both.",
    )
    assert ("<tool_call>" in result["content"]) == (not names)


def test_each_choice_has_its_own_parser_and_the_usage_adds_up(server):
    fields = {"n": 2, "temperature": 1, "tools": TOOLS}
    chunks = server.chunks("[two calls]", stream_options={"include_usage": True}, **fields)
    whole = server.answer("[two calls]", **fields)
    assert [assembled(chunks, index) for index in (0, 1)] == [parts(whole)] * 2
    for usage in (chunks[-1]["usage"], whole["usage"]):
        assert usage["completion_tokens_details"]["reasoning_tokens"] == 2 * len("Both.\n")
        assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]


def number(release):
    return tuple(map(int, release.split(".")[:2]))


def held_question(release):
    """From 0.9, the engine's grammars wait for the reasoning to end."""
    return ("[held later]", "Hm.") if number(release) >= (0, 9) else ("[held at once]", "")


def test_an_answer_in_a_format_is_never_taken_for_reasoning(server, release):
    question, reasoning = held_question(release)
    result = both_ways(server, question, response_format={"type": "json_object"})
    assert (result["reasoning"], result["content"]) == (reasoning, '{"city": "x"}')


def test_a_named_call_is_the_releases_own_without_the_reasoning(server, release):
    question, reasoning = held_question(release)
    if number(release) >= (0, 30):  # Its grammar writes the model's own format.
        question = "[held in tags]"
    fields = {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}}
    message = server.answer(question, **fields)["choices"][0]["message"]
    deltas = [c["delta"] for chunk in server.chunks(question, **fields) for c in chunk["choices"]]
    for pieces in ([message], deltas):
        thought = "".join(p.get("reasoning") or p.get("reasoning_content") or "" for p in pieces)
        calls = [item["function"] for p in pieces for item in p.get("tool_calls") or []]
        assert thought.strip() == reasoning
        assert json.loads("".join(item.get("arguments") or "" for item in calls)) == {"city": "x"}


def test_each_choice_makes_its_own_named_call(server, release):
    question = "[held in tags]" if number(release) >= (0, 30) else held_question(release)[0]
    named = {"type": "function", "function": {"name": "weather"}}

    def ask(**fields):
        fields |= {"n": 3, "temperature": 1}
        chunks = server.chunks(question, stream_options={"include_usage": True}, **fields)
        return server.answer(question, **fields), chunks

    whole, chunks = ask(tools=TOOLS, tool_choice=named)
    for index in range(3):
        assert whole["choices"][index]["index"] == index
        [call] = whole["choices"][index]["message"]["tool_calls"]
        assert json.loads(call["function"]["arguments"]) == {"city": "x"}
        deltas = [c["delta"] for chunk in chunks for c in chunk["choices"] if c["index"] == index]
        calls = [item for delta in deltas for item in delta.get("tool_calls") or []]
        assert ({item["index"] for item in calls}, calls[0]["function"]["name"]) == ({0}, "weather")
        assert json.loads("".join(c["function"]["arguments"] for c in calls)) == {"city": "x"}
    free, free_chunks = ask()  # The release counts these itself.
    for apart, together in ((whole, free), (chunks[-1], free_chunks[-1])):
        usage = apart["usage"]
        assert usage["completion_tokens"] == together["usage"]["completion_tokens"]
        assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]


def test_allowed_tools_are_the_only_ones_offered(server):
    allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[1:]}}
    narrowed = server.answer("[loop]", tools=TOOLS, tool_choice=allowed)
    assert narrowed["usage"] == server.answer("[loop]", tools=TOOLS[1:])["usage"]


def test_a_damaged_history_is_mended(server):
    def usage(messages):
        body = json.dumps({"model": "llm", "messages": messages, "max_tokens": 1})
        headers = {"content-type": "application/json"}
        return server.http.post("/v1/chat/completions", content=body, headers=headers).json()[
            "usage"
        ]

    damaged = [system("\ud83d"), *after_a_call(json.dumps('{"city": "x"}'))[1:]]
    assert usage(damaged) == usage([system("\ufffd"), user(""), *after_a_call()[1:]])


@pytest.mark.parametrize(
    "choice",
    ["required", {"type": "function", "function": {"name": "clock"}}],
    ids=["required", "named"],
)
def test_reasoning_that_is_cut_is_not_taken_for_the_call(server, release, choice):
    if number(release) < (0, 9):
        pytest.skip("its grammars leave no room for reasoning")
    answer = server.answer("[held later]", tools=TOOLS, tool_choice=choice, max_tokens=2)
    message = answer["choices"][0]["message"]
    assert message["reasoning"] == "Hm"
    assert not message["content"]
    assert not message.get("tool_calls")


def test_a_required_call_is_streamed_after_the_reasoning(server, release):
    if number(release) < (0, 9):
        pytest.skip("its grammars leave no room for reasoning")
    question = "[held in tags]" if number(release) >= (0, 30) else "[held in a list]"
    chunks = server.chunks(question, tools=TOOLS, tool_choice="required")
    deltas = (choice["delta"] for chunk in chunks for choice in chunk["choices"])
    calls = [item["function"] for delta in deltas for item in delta.get("tool_calls") or []]
    assert json.loads("".join(item.get("arguments") or "" for item in calls)) == {"city": "x"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"thinking": "perhaps"}, "thinking"),
        ({"messages": []}, "message"),
        ({"messages": [{"content": "?"}]}, "role"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "function"),
    ],
    ids=str,
)
def test_a_bad_request_is_a_400_that_says_why(server, fields, words):
    response = server.chat("[prose]", **fields)
    assert (response.status_code, words in response.text) == (400, True), response.text


def test_a_budget_is_kept_or_refused(server):
    schemas = server.http.get("/openapi.json").json()["components"]["schemas"]
    has_budgets = "thinking_token_budget" in schemas["ChatCompletionRequest"]["properties"]
    response = server.chat("[prose]", thinking_budget=3)
    assert ("can't hold thinking to a budget" in response.text) != has_budgets


@pytest.fixture
def messages(server, release):
    """Asks Anthropic's API."""
    if number(release) < (0, 11) or release == "0.11.0":
        pytest.skip("it has no /v1/messages")
    functions = (tool["function"] for tool in TOOLS)
    tools = [{"name": item["name"], "input_schema": item["parameters"]} for item in functions]
    body = {"model": "llm", "max_tokens": 300, "tools": tools}
    return lambda question, **fields: server.http.post(
        "/v1/messages", json={**body, "messages": [user(question)], **fields}
    )


def test_anthropics_api_gets_our_calls(messages):
    answer = messages("[loop]").json()
    assert [block["name"] for block in answer["content"] if block["type"] == "tool_use"] == [
        "clock"
    ]


def test_anthropics_stream_loses_nothing_of_the_calls(messages):
    lines, calls = messages("[two calls]", stream=True).text.split("\n"), {}
    for event in (json.loads(line[6:]) for line in lines if line.startswith("data: {")):
        if event.get("content_block", {}).get("type") == "tool_use":
            calls[name := event["content_block"]["name"]] = ""
        if piece := event.get("delta", {}).get("partial_json"):
            calls[name] += piece
    found = {name: json.loads(arguments or "{}") for name, arguments in calls.items()}
    assert found == {"clock": {}, "weather": {"city": "007"}}


def test_anthropics_api_takes_a_call_that_is_cut(messages):
    response = messages("[two calls]", max_tokens=tokens_in(REPLIES["[two calls]"].split("7")[0]))
    assert response.status_code == 200, response.text
    assert response.json()["stop_reason"] == "max_tokens"


def test_another_protocol_is_served_from_the_events(wheels, release, tmp_path):
    check_another_protocol(wheels(release, patched=True), tmp_path)
