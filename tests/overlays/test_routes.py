"""What clients do beside an ordinary chat, on every route of the patched tree's own server."""

import base64
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import openai
import pytest

from tests.overlays.conversations import (
    TOOLS,
    after_a_call,
    both_ways,
    chat_server,
    system,
    user,
)
from tests.servers import assembled, parts

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
MIB = 2**20

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # The client, of completions.


@pytest.fixture
def server(servers, roots, tree):
    return chat_server(servers, roots(tree, patched=True))


def post(server, route, **fields):
    """With escapes for all that isn't ASCII, as JavaScript writes half of a pair."""
    body = json.dumps({"model": "llm", **fields})
    return server.http.post(route, content=body, headers={"content-type": "application/json"})


def answer_of(server, route, **fields):
    response = post(server, route, **fields)
    assert response.status_code == 200, response.text
    return response.json()


def prompt_of(server, messages, **fields):
    tokens = answer_of(server, "/tokenize", messages=messages, **fields)["tokens"]
    return answer_of(server, "/detokenize", tokens=tokens)["prompt"]


def test_a_body_past_the_limit_is_refused_before_it_is_sent(server):
    address = urlsplit(server.url)
    head = f"POST {CHAT} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {65 * MIB}\r\n\r\n"
    with socket.create_connection((address.hostname, address.port), timeout=60) as connection:
        connection.sendall(head.encode())
        assert connection.makefile().readline().split()[1] == "413"


def test_a_chunked_body_past_the_limit_is_refused(server):
    response = server.http.post("/tokenize", content=(b" " * MIB for _ in range(65)))
    assert (response.status_code, "64 MiB" in response.json()["message"]) == (413, True)


def test_text_has_a_lower_limit_than_images(server):
    assert "limited to 8388608 bytes" in server.chat("word " * 2 * MIB).json()["message"]
    url = "data:image/png;base64," + base64.b64encode(bytes(9 * MIB)).decode()
    image = {"type": "image_url", "image_url": {"url": url}}
    assert "text only" in server.chat([user([image])]).json()["message"]


@pytest.mark.parametrize(
    ("route", "fields", "words"),
    [
        (CHAT, {"messages": [user("word " * 250_000)]}, "The prompt has more"),
        (TEXT, {"prompt": ["?", "word " * 250_000]}, "The prompt has more"),
        ("/tokenize", {"prompt": "word " * 300_000}, "limit for tokenizing"),
        (TEXT, {"prompt": [65] * 70_000}, "The prompt has more"),
        (TEXT, {"prompt": [[0.5] * 70_000]}, "65536 items"),
        (TEXT, {"prompt": ["?"] * 2049}, "2048 prompts"),
        (CHAT, {"messages": [user("")] * 70_000}, "65536 items"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_fit_is_refused_without_being_read_to_its_end(server, route, fields, words):
    assert words in post(server, route, **fields).json()["message"]


@pytest.mark.parametrize("route", [CHAT, "/tokenize"])
def test_the_server_answers_while_a_template_renders(server, route):
    """On the event loop, the rendering would let through only the checks before and after it."""
    slow = "{% for a in range(3000) %}{% for b in range(4000) %}{% endfor %}{% endfor %}Done."
    with ThreadPoolExecutor(1) as pool:
        fields = {"messages": [user("?")], "chat_template": slow + "{{ 1 / 0 }}"}
        rendering, checks = pool.submit(post, server, route, **fields), 0
        while not rendering.done():
            checks += server.http.get("/health").is_success
    assert "division by zero" in rendering.result().text
    assert checks > 5


@pytest.mark.parametrize("stream", [False, True])
def test_a_long_request_gets_the_answer_of_a_short_one(server, stream):
    """Only a long one goes through a thread."""
    padding = {"metadata": {"padding": " " * 20_000}}
    ask = (lambda *a, **k: assembled(server.chunks(*a, **k))) if stream else server.answer
    short, long = (ask("[sky]", max_tokens=4, **more) for more in ({}, padding))
    assert short == long if stream else parts(short) == parts(long)
    fields = {"prompt": ["[sky]", "Is [sky]"], "echo": True, "max_tokens": 3, **padding}
    texts = [choice["text"] for choice in answer_of(server, TEXT, **fields)["choices"]]
    assert texts == ["[sky] bl", "Is [sky] bl"]


def test_a_prompt_is_truncated_from_the_left(server):
    fields = {"prompt": "[endless] [sky]", "truncate_prompt_tokens": 5}
    answer = answer_of(server, TEXT, **fields)
    assert (answer["choices"][0]["text"], answer["usage"]["prompt_tokens"]) == (" blue.", 5)


@pytest.mark.parametrize(
    ("stop", "content"),
    [
        ("Observation:", "Action: look\n"),
        ("\n", "Action: look"),
        ("</think>", "Action: look\nObservation: made up"),
        ("Action", ""),
    ],
)
def test_stop_strings_apply_to_the_answer_only(server, stop, content):
    result = both_ways(server, "[react]", stop=[stop])
    assert (result["reasoning"], result["content"]) == ("After Observation: I stop.", content)


def test_each_choice_stops_in_its_own_answer(server):
    answer = server.answer("[react]", stop="Observation:", n=2, include_stop_str_in_output=True)
    assert [parts(answer, i)["content"] for i in (0, 1)] == ["Action: look\nObservation:"] * 2


def test_without_reasoning_a_stop_string_applies_from_the_start(server):
    result = both_ways(server, "[react]", stop="Observation:", enable_thinking=False)
    assert result["content"] == "After "


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "n": 2, "logprobs": True}], ids=len)
def test_a_model_that_ends_in_its_reasoning_goes_on_to_answer(server, fields):
    result = both_ways(server, "[gives up]", **fields)
    assert (result["reasoning"], result["content"]) == ("I wonder.", "Still an answer.")


def test_a_call_in_the_reasoning_still_ends_the_output(server):
    result = both_ways(server, "[calls unclosed]", tools=TOOLS)
    assert (result["content"], result["finish_reason"]) == ("", "tool_calls")


@pytest.mark.parametrize(("echo", "content"), [(False, " blue."), (True, "The sky is blue.")])
@pytest.mark.parametrize("fields", [{}, {"add_generation_prompt": False}], ids=len)
def test_a_continued_message_is_repeated_only_under_echo(server, echo, content, fields):
    messages = [user("[sky]"), {"role": "assistant", "content": "The sky is"}]
    result = both_ways(server, messages, continue_final_message=True, echo=echo, **fields)
    assert (result["reasoning"], result["content"]) == ("", content)


def test_best_of_gives_the_likeliest(server):
    fields = {"prompt": "?", "seed": 3, "max_tokens": 4}
    three = answer_of(server, TEXT, n=3, logprobs=0, **fields)["choices"]
    three.sort(key=lambda choice: -sum(choice["logprobs"]["token_logprobs"]))
    for n in (1, 2):
        best = answer_of(server, TEXT, best_of=3, n=n, **fields)["choices"]
        assert [(c["index"], c["text"], c["logprobs"]) for c in best] == [
            (index, three[index]["text"], None) for index in range(n)
        ]
    assert [c["index"] for c in server.answer("?", best_of=3, max_tokens=2)["choices"]] == [0]
    assert "best_of above n" in post(server, TEXT, best_of=2, stream=True, **fields).text


def test_beam_search_ends_with_a_reason_and_counts_its_own_tokens(server):
    """The prompt takes two chunks."""
    fields = {"prompt": "[endless]" + "." * 600, "use_beam_search": True, "max_tokens": 3}
    answer = answer_of(server, TEXT, **fields)
    [choice] = answer["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("aaa", "length")
    assert answer["usage"]["completion_tokens"] == 3
    assert "doesn't work with logprobs" in post(server, TEXT, logprobs=0, **fields).text


@pytest.mark.parametrize(
    "fields", [{}, {"logprobs": 1}, {"max_tokens": 0}, {"n": 2}, {"prompt": [[65], [66]]}], ids=str
)
def test_a_streamed_echo_is_the_whole_one(server, fields):
    """The prompt takes two chunks."""
    request = {"model": "llm", "prompt": "[sky]" + "." * 600, "echo": True, "seed": 1, **fields}
    whole = server.openai.completions.create(**request).choices
    pieces = [
        c for k in server.openai.completions.create(**request, stream=True) for c in k.choices
    ]
    for choice in whole:
        own = [piece for piece in pieces if piece.index == choice.index]
        assert "".join(piece.text for piece in own) == choice.text
        assert own[-1].finish_reason == choice.finish_reason
        if choice.logprobs:
            for name in ("tokens", "text_offset"):
                streamed = [item for piece in own for item in getattr(piece.logprobs, name)]
                assert streamed == getattr(choice.logprobs, name)


@pytest.mark.parametrize("cut", [{"top_p": 0.1}, {"top_k": 1}, {"min_p": 0.9}], ids=str)
def test_prompt_logprobs_of_tokens_that_sampling_rules_out(server, cut):
    fields = {"prompt_logprobs": 1, "max_tokens": 1, **cut}
    text = answer_of(server, TEXT, prompt="Some words", **fields)["choices"][0]
    for answer in (text, server.answer("?", **fields)):
        scores = [e["logprob"] for place in answer["prompt_logprobs"][1:] for e in place.values()]
        assert min(scores) == -9999


@pytest.mark.parametrize(
    ("messages", "fields"),
    [
        ([user("?")], {"tools": TOOLS, "tool_choice": "required"}),
        ([system("A", "developer"), user("?"), system("B")], {"reasoning_effort": "none"}),
        (after_a_call(reasoning="Hm."), {"chat_template_kwargs": {"enable_thinking": False}}),
        ([user("?")], {"chat_template": "Only {{ messages[0].content }}"}),
    ],
    ids=["tools", "roles", "history", "template"],
)
def test_tokenize_gives_the_chats_prompt(server, messages, fields):
    tokens = answer_of(server, "/tokenize", messages=messages, **fields)["tokens"]
    scored = server.answer(messages, max_tokens=1, prompt_logprobs=0, temperature=0, **fields)
    assert len(tokens) == scored["usage"]["prompt_tokens"]
    places = zip(tokens[1:], scored["prompt_logprobs"][1:], strict=True)
    assert all(str(token) in place for token, place in places)


def test_tokenize_counts_past_the_window(server):
    assert answer_of(server, "/tokenize", messages=[user("x" * 30_000)])["count"] > 30_000


def test_unknown_fields_are_ignored_and_logged_once(server):
    tool = {**TOOLS[1], "cache_control": {}, "function": {**TOOLS[1]["function"], "examples": [1]}}
    fields = {
        "verbosity": "low",
        "prompt_cache_options": {"ttl": "30m"},
        "prediction": {"type": "content", "content": "x"},
        "stream_options": {"include_obfuscation": True},
        "thinking": {"type": "enabled", "clear_thinking": False},
        "response_format": {"type": "text", "of_next_month": 1},
        "tools": [tool],
        "functions": [],
    }
    for _ in range(2):
        assert assembled(server.chunks("[prose]", max_tokens=3, **fields))["reasoning"] == "Let"
    assert answer_of(server, TEXT, prompt="[sky]", verbosity=1, top_k=None, n=None)["choices"]
    assert answer_of(server, "/tokenize", prompt="?", return_token_strs=False)["count"] == 1
    assert prompt_of(server, [user("?")], tools=[tool]) == prompt_of(
        server, [user("?")], tools=[TOOLS[1]]
    )
    log = server.log.read_text()
    for name in ("verbosity", "include_obfuscation", "clear_thinking", "examples"):
        assert log.count(f"unknown field '{name}'") == 1

    answer_of(server, "/tokenize", prompt="?", **{f"field_{n}": 1 for n in range(1000)})
    assert server.log.read_text().count("the unknown field") == 256


def allowing(mode, *names):
    tools = [{"type": "function", "function": {"name": name}} for name in names]
    return {"type": "allowed_tools", "allowed_tools": {"mode": mode, "tools": tools}}


@pytest.mark.parametrize("mode", ["auto", "required"])
def test_only_an_allowed_tool_is_called_and_all_stay_in_the_prompt(server, mode):
    """The script calls the clock first."""
    fields = {"tools": TOOLS, "tool_choice": allowing(mode, "weather")}
    answer = server.answer("[two calls]", seed=0, max_tokens=60, **fields)
    assert {call["name"] for call in parts(answer)["tool_calls"]} == {"weather"}
    assert prompt_of(server, [user("?")], **fields) == prompt_of(server, [user("?")], tools=TOOLS)
    prose = parts(server.answer("[prose]", seed=0, max_tokens=30, **fields))
    assert bool(prose["content"]) == (mode == "auto")


def test_a_call_in_the_reasoning_does_not_get_round_the_allowed_tools(server):
    fields = {"tools": TOOLS, "tool_choice": allowing("auto", "weather")}
    result = parts(server.answer("[drafts a call]", seed=0, max_tokens=80, **fields))
    assert (result["tool_calls"], "<function=clock>" in result["reasoning"]) == ([], True)


ASKED = {"messages": [user("?")]}


@pytest.mark.parametrize(
    ("route", "fields", "message"),
    [
        (CHAT, {}, "`messages` is missing."),
        (CHAT, {**ASKED, "n": "two"}, "`n` should be a valid integer"),
        (CHAT, {**ASKED, "stop": ["a", 1]}, "`stop[1]` should be a valid string."),
        (CHAT, {**ASKED, "tools": [{"function": {}}]}, "`tools[0].function.name` is missing."),
        (CHAT, {**ASKED, "tools": [{"type": "custom"}]}, "`tools[0].type` should be 'function'."),
        (CHAT, {**ASKED, "tools": TOOLS, "tool_choice": "any"}, "`tool_choice` should be 'none'"),
        (CHAT, {**ASKED, "tool_choice": allowing("auto", "x")}, "`tool_choice` allows x, which"),
        (CHAT, {**ASKED, "functions": [{"name": "f"}]}, "`functions` is not supported. Use"),
        (CHAT, {**ASKED, "modalities": ["audio"]}, "`modalities[0]` should be 'text'."),
        (
            CHAT,
            {**ASKED, "response_format": {"type": "json_object", "schema": {"type": "array"}}},
            "`schema` is not supported.",
        ),
        (TEXT, {"prompt": "?", "logprobs": "x"}, "`logprobs` has the wrong type."),
        (TEXT, {"prompt": "?", "guided_regex": "a", "allowed_token_ids": [1]}, "be combined"),
        (TEXT, {"prompt": "?", "guided_regex": "a", "min_tokens": 5}, "min_tokens can't be kept"),
        (TEXT, {"prompt": "", "stream": True}, "A prompt can't be empty."),
        ("/tokenize", {}, "`prompt` is missing."),
        ("/tokenize", {"messages": [system("A", "judge"), user("?")]}, "There is no role judge."),
        ("/detokenize", {"tokens": [-1]}, "Token -1 is not in the vocabulary"),
        ("/v1/embeddings", {}, "`input` is missing."),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_are_plain_sentences(server, route, fields, message):
    response = post(server, route, **fields)
    assert response.status_code == 400
    assert message in response.json()["message"]
    assert len(response.json()["message"]) < 130


@pytest.mark.parametrize(
    ("sent", "like"),
    [
        (after_a_call(json.dumps('{"city": "x"}')), after_a_call()),
        (after_a_call(json.dumps(json.dumps('{"city": "x'))), after_a_call()),
        (after_a_call("[1]"), after_a_call({"arguments": [1]})),
        ([system("A"), *after_a_call()[1:]], [system("A"), user(""), *after_a_call()[1:]]),
        ([user("a \ud83d \\ud83d 😀")], [user("a \ufffd \\ud83d 😀")]),
        (after_a_call('{"city": "\\ude00"}'), after_a_call({"city": "\ufffd"})),
    ],
    ids=["encoded twice", "thrice and cut", "no object", "no user", "cut emoji", "in arguments"],
)
def test_a_damaged_history_is_mended(server, sent, like):
    assert prompt_of(server, sent) == prompt_of(server, like)
    assert answer_of(server, CHAT, messages=sent, max_tokens=1)["choices"]


def test_a_cut_emoji_on_other_routes_and_as_bytes(server):
    assert answer_of(server, TEXT, prompt="\ud83d", max_tokens=1)["usage"]["prompt_tokens"] == 3
    body = '{"model": "llm", "prompt": "\ud83d"}'.encode(errors="surrogatepass")
    assert server.http.post("/tokenize", content=body).json()["count"] == 3


def test_a_model_is_retrieved(server):
    model = server.openai.models.retrieve("llm")
    assert (model.id, model.object, model.max_model_len) == ("llm", "model", 8192)
    with pytest.raises(openai.NotFoundError, match="an/other"):
        server.openai.models.retrieve("an/other")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("length", [9000, 9 * MIB])
def test_a_prompt_that_is_too_long_has_openais_code(server, stream, length):
    client, text = server.openai, "x" * length
    for create, fields in (
        (client.chat.completions.create, {"messages": [user(text)]}),
        (client.completions.create, {"prompt": text}),
    ):
        with pytest.raises(openai.BadRequestError, match="maximum context length") as refusal:
            create(model="llm", stream=stream, **fields)
        assert refusal.value.code == "context_length_exceeded"
        assert refusal.value.response.json()["code"] == 400
