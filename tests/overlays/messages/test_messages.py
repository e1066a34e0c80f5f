"""/v1/messages on the patched tree's own server."""

import json

import anthropic
import pytest

from patcher.rehearsal.tiny_model import WINDOW
from tests.overlays.conversations import (
    PROSE,
    REPLIES,
    TOOLS,
    chat_server,
    system,
    tokens_in,
    user,
)
from tests.overlays.messages.asking import (
    OFF,
    ON,
    ROUTE,
    both_ways,
    check_a_session,
    check_case,
    client_of,
    follow_up,
    parts,
    prompt_tokens,
    refusal,
    request_of,
    text,
    tools_of,
)
from tests.overlays.parser.parsing import CASES

OURS = tools_of(TOOLS)
CALL = {"type": "tool_use", "id": "1", "name": "weather", "input": {"city": "x"}}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf"}}


@pytest.fixture
def server(servers, roots, tree):
    return chat_server(servers, roots(tree, patched=True))


@pytest.fixture
def client(server):
    with client_of(server) as client:
        yield client


def assistant(*content):
    return {"role": "assistant", "content": list(content)}


def result(content, **fields):
    return {"type": "tool_result", "tool_use_id": "1", "content": content, **fields}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_a_parser_case_is_read_by_the_sdk_and_taken_back(client, case):
    check_case(client, case)


def test_a_session(server):
    check_a_session(server)


def test_a_prompt_is_the_same_as_that_of_the_same_chat(server, client):
    """Every block of it comes from the cache that the chat has filled."""
    made = {"id": "1", "function": {"name": "weather", "arguments": '{"city": "x"}'}}
    chat = [
        system("First rule.\n\nSecond rule."),
        user("Title\n\nThe file.\n\nFound\n\nhere\n\nA hit.\n\nWell?"),
        {"role": "assistant", "content": "Wait.", "reasoning": "Hm.", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "The tool failed.\n\nNo such city."},
        system("A late rule."),
    ]
    tokens = server.answer(chat, tools=TOOLS, max_tokens=1)["usage"]["prompt_tokens"]
    file = {"type": "document", "title": "Title", "source": {"type": "text", "data": "The file."}}
    hit = {"type": "search_result", "title": "Found", "source": "here", "content": [text("A hit.")]}
    messages = [
        *(user([file, hit]), user("Well?")),
        assistant({"type": "thinking", "thinking": "Hm.", "signature": "Anthropic's"}),
        assistant({"type": "redacted_thinking", "data": "?"}, text("Wait."), CALL),
        user([result([text("No such city.")], is_error=True)]),
        system("A late rule."),
    ]
    rules = [text("First rule."), {**text("Second rule."), "cache_control": {"type": "ephemeral"}}]
    tools = [{**OURS[0], "defer_loading": True}, OURS[1], {"type": "tool_search_tool_regex"}]
    unknown = {"context_management": {"edits": []}, "metadata": {"user_id": "me"}}
    request = request_of(messages, system=rules, tools=tools, max_tokens=1, extra_body=unknown)
    message = client.beta.messages.create(**request)
    assert (prompt_tokens(message), message.usage.input_tokens <= 16) == (tokens, True)


def test_results_are_put_in_the_order_of_their_calls(client):
    """Either order then makes the same prompt, which the cache shows."""
    calls = assistant(CALL, {**CALL, "id": "2"})
    results = [result("Rain. " * 20), result("Snow. " * 20, tool_use_id="2")]
    for given in (results, results[::-1]):
        request = request_of([user("Which?"), calls, user(given)], max_tokens=1)
        message = client.messages.create(**request)
    assert message.usage.input_tokens <= 16


@pytest.mark.parametrize(
    ("fields", "reasoning"),
    [
        ({}, "Let me see."),
        ({"thinking": OFF}, ""),
        ({"thinking": OFF, "output_config": {"effort": "high"}}, ""),
        ({"thinking": ON, "output_config": {"effort": "high"}}, "Let me see."),
        ({"thinking": {"type": "enabled", "budget_tokens": 3}}, "Let"),
        ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, ""),
    ],
    ids=str,
)
def test_thinking(client, fields, reasoning):
    assert parts(both_ways(client, "[prose]", **fields))["reasoning"] == reasoning


def test_thinking_that_is_not_shown_still_reaches_the_next_prompt(client):
    def next_prompt(display):
        fields = {"tools": OURS, "thinking": {**ON, "display": display}}
        message = both_ways(client, "[loop]", **fields)
        request = request_of([user("[loop]"), *follow_up(message)], max_tokens=1, **fields)
        return parts(message)["reasoning"], prompt_tokens(client.messages.create(**request))

    reasoning, tokens = next_prompt("summarized")
    assert (reasoning, next_prompt("omitted")) == ("First the time.", ("", tokens))


@pytest.mark.parametrize(
    ("question", "choice", "names"),
    [
        ("[two calls]", {"type": "auto"}, ["clock", "weather"]),
        ("[two calls]", {"type": "auto", "disable_parallel_tool_use": True}, ["clock"]),
        ("[two calls]", {"type": "none"}, []),
        ("[held in tags]", {"type": "tool", "name": "clock"}, ["clock"]),
    ],
    ids=str,
)
def test_tool_choice(client, question, choice, names):
    request = request_of(question, tools=OURS, tool_choice=choice, max_tokens=200)
    calls = parts(client.messages.create(**request))["tool_calls"]
    assert [call["name"] for call in calls] == names


def test_any_tool_leaves_no_room_for_prose(client):
    request = request_of("[prose]", tools=OURS[1:], tool_choice={"type": "any"}, max_tokens=60)
    found = parts(client.messages.create(**request))
    assert (found["content"], found["tool_calls"][0]["name"]) == ("", "clock")


def test_a_strict_tool_and_a_format_are_enforced(client):
    only = {"properties": {"city": {"const": "y"}}, "required": ["city"]}
    schema = {"type": "object", **only, "additionalProperties": False}
    greedy = {"extra_body": {"temperature": 0}}
    tools = [{"name": "weather", "input_schema": schema, "strict": True}]
    called = client.messages.create(**request_of("[held in tags]", tools=tools, **greedy))
    assert parts(called)["tool_calls"][0]["arguments"] == {"city": "y"}
    config = {"format": {"type": "json_schema", "schema": schema}}
    answer = client.messages.create(**request_of("[held later]", output_config=config, **greedy))
    assert json.loads(parts(answer)["content"]) == {"city": "y"}


def test_a_stop_sequence_is_named(client):
    message = both_ways(client, "[prose]", stop_sequences=["never", " and"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " and")
    assert parts(message)["content"] == PROSE.partition(" and")[0]
    assert message.usage.output_tokens_details.thinking_tokens == len("Let me see.\n")


def test_a_call_that_is_cut_has_no_unfinished_value(client):
    limit = tokens_in(REPLIES["[two calls]"].split("7")[0])
    found = parts(both_ways(client, "[two calls]", tools=OURS, max_tokens=limit))
    assert (found["tool_calls"][1]["arguments"], found["stop_reason"]) == ({}, "max_tokens")


def test_a_last_message_of_the_assistants_is_continued(client):
    message = both_ways(client, [user("[sky]"), assistant(text("The sky is"))])
    assert [block.text for block in message.content] == [" blue."]


def test_the_windows_end_is_told_from_max_tokens(client):
    request = request_of("[endless]".ljust(WINDOW - 30, "?"), max_tokens=32_000)
    message = client.messages.create(**request)
    assert message.stop_reason == "model_context_window_exceeded"
    assert 0 < message.usage.output_tokens < 30


@pytest.mark.parametrize("length", [WINDOW, 20 * WINDOW], ids=["just", "far"])
def test_a_prompt_that_is_too_long_is_counted_and_gets_the_words_for_compacting(client, length):
    messages = [user("a" * length)]
    count = client.messages.count_tokens(model="llm", messages=messages).input_tokens
    with pytest.raises(anthropic.BadRequestError) as refused:
        client.messages.create(**request_of(messages, stream=True))
    words = f"prompt is too long: {count} tokens > {WINDOW} maximum"
    assert refused.value.body["error"] == {"type": "invalid_request_error", "message": words}
    assert length < count < length + 30


def test_the_cache_outlives_a_billing_block_a_late_system_message_and_a_reminder(client):
    def ask(number, messages):
        billing = text(f"x-anthropic-billing-header: cc_version=2.1.{number}; cch={number};")
        fields = {"system": [billing, text("Rules for the cache. " * 20)], "tools": OURS}
        return client.messages.create(**request_of(messages, max_tokens=1, **fields))

    thought = {"type": "thinking", "thinking": "At length. " * 20, "signature": ""}
    step = [assistant(thought, CALL), user([result("Rain")])]
    reminded = [step[0], user([result("Rain"), text("<system-reminder>Hurry.</system-reminder>")])]
    messages = [user("?"), *step]
    before = ask(0, messages)
    for number, more in enumerate([[*step, system("Be brief.")], reminded, step], 1):
        messages += more
        after = ask(number, messages)
        assert after.usage.cache_read_input_tokens > prompt_tokens(before) - 16
        before = after


def test_a_deferred_tool_is_defined_where_it_is_found_and_leaves_the_cache_alone(client):
    question = [user("[two calls]" + " Please." * 20)]
    before = client.messages.create(**request_of(question, tools=OURS[1:], max_tokens=1))
    found = user([result([{"type": "tool_reference", "tool_name": "weather"}])])
    messages = [*question, assistant({**CALL, "name": "clock"}), found]
    tools = [{**OURS[0], "description": "d" * 500, "defer_loading": True}, OURS[1]]
    after = client.messages.create(**request_of(messages, tools=tools))
    assert after.usage.cache_read_input_tokens > prompt_tokens(before) - 16
    assert after.usage.input_tokens > 500


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"max_tokens": None}, "`max_tokens` should be"),
        ({"max_tokens": 0}, "`max_tokens` should be"),
        ({"messages": []}, "`messages` should have at least 1"),
        ({"messages": [user("?")] * 70_000}, "`messages` has more than the limit"),
        ({"messages": [{"role": "tool", "content": "?"}]}, "`messages[0]`"),
        ({"messages": [user([{"type": "text"}])]}, "`messages[0].content[0].text` is missing"),
        ({"messages": [user([CALL])]}, "`messages[0].content[0]`"),
        ({"messages": [user([PDF])]}, "can't read a PDF"),
        ({"messages": [user([PNG])]}, "text only"),
        ({"messages": [user("?"), assistant(CALL), user([result([PNG])])]}, "text only"),
        ({"system": 7}, "`system` should be"),
        ({"tools": [{"name": "f"}]}, "`tools[0]`: A tool needs"),
        ({"tools": OURS, "tool_choice": {"type": "tool", "name": "f"}}, "names f"),
        ({"tool_choice": {"type": "any"}}, "requires a call"),
        ({"thinking": {"type": "perhaps"}}, "`thinking.type` should be"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 1.1, "stream": True}, "top_p"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_a_400_that_says_why(server, fields, words):
    status, kind, message = refusal(server.http.post(ROUTE, json=request_of("?", **fields)))
    assert (status, kind, words in message) == (400, "invalid_request_error", True), message


def damaged(value):
    """Copies of a JSON value, each with one part of another type."""
    yield from (None, -1, "", [], {}, [{}])
    if isinstance(value, dict):
        yield from ({**value, key: other} for key in value for other in damaged(value[key]))
    elif isinstance(value, list):
        for place, item in enumerate(value):
            yield from ([*value[:place], other, *value[place + 1 :]] for other in damaged(item))


def test_no_value_of_the_wrong_type_is_a_500(server):
    file = {"type": "document", "source": {"type": "content", "content": "A"}}
    found = {"type": "tool_reference", "tool_name": "clock"}
    thought = {"type": "thinking", "thinking": "", "signature": "text:é"}
    request = request_of(
        [user([file]), assistant(CALL), user([result([found])]), assistant(thought)],
        max_tokens=1,
        system="A",
        tools=[{**OURS[1], "strict": True}],
        tool_choice={"type": "tool", "name": "clock"},
        thinking={"type": "enabled", "budget_tokens": 1},
        stop_sequences=["a"],
        chat_template_kwargs={},
    )
    statuses = {server.http.post(ROUTE, json=body).status_code for body in damaged(request)}
    assert statuses == {200, 400, 404}


def nested(depth):
    call = json.dumps(request_of([user("?"), assistant(CALL), user([result("")])], max_tokens=1))
    return call.replace('"x"', "[" * depth + "]" * depth)


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("{", 400, "not JSON"),
        (b'{"\xff": 1}', 400, "not JSON"),
        ("[]", 400, "a JSON object"),
        (nested(100_000), 400, "nested too deeply"),
        (json.dumps({**request_of("?"), "model": "claude"}), 404, "`claude` does not exist"),
        (json.dumps(request_of("a" * 9 * 2**20)), 400, "prompt is too long"),
        (" " * 65 * 2**20, 413, "64 MiB"),
    ],
    ids=["cut", "bytes", "array", "deep", "model", "text", "size"],
)
def test_a_bad_body_gets_an_error_in_anthropics_shape(server, body, status, words):
    found, _, message = refusal(server.http.post(ROUTE, content=body))
    assert (found, words in message) == (status, True), message


def test_no_depth_of_nesting_is_a_500(server):
    depths = [*range(100, 900, 100), *range(900, 1000, 5)]  # Python gives up at 1,000 frames.
    counted = [server.http.post(f"{ROUTE}/count_tokens", content=nested(n)) for n in depths]
    assert {response.status_code for response in counted} == {200, 400}


def test_an_images_bytes_do_not_count_as_text(server):
    image = {**PNG, "source": {**PNG["source"], "data": "A" * 9 * 2**20}}
    assert "text only" in refusal(server.http.post(ROUTE, json=request_of([user([image])])))[2]


def test_half_of_an_emoji_is_replaced(server):
    def count(words):
        body = json.dumps(request_of(words, system=words))
        return server.http.post(f"{ROUTE}/count_tokens", content=body).json()["input_tokens"]

    assert count("\ud83d") == count("\ufffd")
