"""Servers started in other ways than test_chat.py's."""

import contextlib
import json
from itertools import islice

import anthropic
import httpx
import pytest

from patcher.rehearsal.tiny_model import write_tiny_model
from tests.overlays.messages.asking import ROUTE, client_of, request_of
from tests.overlays.parser.parsing import call, tool
from tests.servers import IN_PROCESS, PARSERS, parts, run_inside, started
from tests.support import write

TOOLS = [tool("weather", days={"type": "integer"})]
HERMES = '<tool_call>\n{"name": "weather", "arguments": {"days": 2}}\n</tool_call>'
REPLIES = {
    "[hermes twice]": '<tool_call>\n{"name": "clock", "arguments": {}}\n</tool_call>\n' * 2,
    "[hermes]": f"Easy.\n</think>\n\n{HERMES}",
    "[endless]": "a" * 9000,
}


@pytest.fixture(scope="module")
def server(roots, tree, tmp_path_factory):
    """One sequence at a time, behind a key, with the vendor's tool parser and our defaults."""
    model = tmp_path_factory.mktemp("model")
    write_tiny_model(model)
    write(model / "generation_config.json", '{"temperature": 0, "max_new_tokens": 5, "top_k": 0}')
    flags = (
        *("--enable-auto-tool-choice", "--tool-call-parser", "hermes", *PARSERS[3:], IN_PROCESS),
        *("--api-key", "secret", "--max-num-seqs", "1"),
        *("--default-chat-template-kwargs", '{"enable_thinking": false}'),
        *("--generation-config", "auto", "--override-generation-config", '{"max_new_tokens": 12}'),
    )
    with started(model, roots(tree, patched=True), *flags, replies=REPLIES, model=model) as running:
        running.http.headers["authorization"] = "Bearer secret"
        yield running


def test_the_key_is_checked_before_the_body_is_read(server):
    body, wrong = {"model": "llm", "prompt": "a" * 9 * 2**20}, {"authorization": "Bearer wrong"}
    assert server.http.post("/v1/completions", json=body, headers=wrong).status_code == 401
    assert "is limited to" in server.http.post("/v1/completions", json=body).text


def test_our_reasoning_parser_beside_the_vendors_tool_parser(server):
    result = parts(server.answer("[hermes]", tools=TOOLS, enable_thinking=True, max_tokens=99))
    assert (result["reasoning"], result["content"]) == ("Easy.", "")
    assert result["tool_calls"] == [{"name": "weather", "arguments": '{"days": 2}'}]


def test_only_the_first_call_of_the_vendors_parser_is_kept_on_request(server):
    fields = {"tools": TOOLS, "max_tokens": 200}
    for parallel, count in ((True, 2), (False, 1)):
        answer = server.answer("[hermes twice]", parallel_tool_calls=parallel, **fields)
        assert len(parts(answer)["tool_calls"]) == count


def test_what_only_our_tool_parser_can_honour_is_refused(server):
    strict = [{"function": {"name": "f", "strict": True}}]
    for fields in ({"tool_choice": "required"}, {"tools": strict}):
        response = server.chat("?", **{"tools": TOOLS, **fields})
        assert (response.status_code, "qwen3_xml" in response.text) == (400, True)


def test_the_servers_defaults_hold_and_a_request_wins(server):
    assert parts(server.answer("[endless]"))["content"] == "a" * 12
    assert parts(server.answer("[endless]", max_tokens=20, thinking=True))["reasoning"] == "a" * 20

    def variety(**fields):
        chats = {parts(server.answer("?", seed=seed, **fields))["content"] for seed in range(3)}
        bodies = ({"model": "llm", "prompt": "?", "seed": seed, **fields} for seed in range(3))
        texts = (server.http.post("/v1/completions", json=body).json() for body in bodies)
        return len(chats), len({text["choices"][0]["text"] for text in texts})

    assert (variety(), variety(temperature=1)) == ((1, 1), (3, 3))


@contextlib.contextmanager
def streaming(server, **fields):
    body = {"model": "llm", "messages": [{"role": "user", "content": "[endless]"}], **fields}
    with server.http.stream(
        "POST", "/v1/chat/completions", json={**body, "stream": True}
    ) as stream:
        yield stream.iter_lines()


def aborted(server):
    return server.log.read_text().count("Aborted request")


def test_a_waiting_stream_gets_comments_and_a_dropped_one_frees_its_slot(server):
    before = aborted(server)
    with streaming(server, max_tokens=8000) as running:
        assert next(running).startswith("data: ")
        with streaming(server, max_tokens=8000) as waiting:
            assert next(waiting) == ": keep-alive"
    assert parts(server.answer("[endless]"))["content"] == "a" * 12
    assert aborted(server) >= before + 2


def test_a_waiting_response_gets_events_and_a_dropped_one_frees_its_slot(server):
    before = aborted(server)
    body = {"model": "llm", "input": "[endless]", "max_output_tokens": 8000, "stream": True}
    with streaming(server, max_tokens=8000) as running:
        assert next(running).startswith("data: ")
        with server.http.stream("POST", "/v1/responses", json=body) as waiting:
            kinds = (line for line in waiting.iter_lines() if line.startswith("event: "))
            assert list(islice(kinds, 1, 3)) == ["event: response.in_progress"] * 2
    assert parts(server.answer("[endless]"))["content"] == "a" * 12
    assert aborted(server) >= before + 2
    refused = server.http.post("/v1/responses", json=body, headers={"authorization": "Bearer no"})
    assert (refused.status_code, refused.json()["error"]["message"]) == (401, "Unauthorized")


def test_anthropics_clients_send_the_key_in_either_header(server):
    request = request_of("[endless]", max_tokens=2)
    for key in ({"api_key": "secret"}, {"api_key": None, "auth_token": "secret"}):
        assert client_of(server, **key).messages.create(**request).content[0].text == "aa"
    wrong = client_of(server, api_key="wrong").messages
    with pytest.raises(anthropic.AuthenticationError, match="authentication_error"):
        wrong.create(**request)
    with pytest.raises(anthropic.AuthenticationError):
        wrong.count_tokens(model="llm", messages=request["messages"])


def test_a_waiting_message_gets_pings_and_a_dropped_one_frees_its_slot(server):
    before, request = aborted(server), request_of("[endless]", max_tokens=8000)
    with streaming(server, max_tokens=8000) as running:
        assert next(running).startswith("data: ")
        with server.http.stream("POST", ROUTE, json={**request, "stream": True}) as waiting:
            names = (line for line in waiting.iter_lines() if line.startswith("event: "))
            assert [next(names), next(names)] == ["event: message_start", "event: ping"]
    with pytest.raises(httpx.ReadTimeout):
        server.http.post(ROUTE, json=request, timeout=1)
    assert parts(server.answer("[endless]"))["content"] == "a" * 12
    assert aborted(server) >= before + 3


def test_a_dropped_unstreamed_request_frees_its_slot_behind_a_key(server):
    before = aborted(server)
    body = {"model": "llm", "prompt": "[endless]", "max_tokens": 8000}
    with pytest.raises(httpx.ReadTimeout):
        server.http.post("/v1/completions", json=body, timeout=1)
    assert parts(server.answer("[endless]"))["content"] == "a" * 12
    assert aborted(server) > before


BAD_DEFAULTS = """
from vllm._overlays.chat_api.settings import read_settings
from vllm.entrypoints.openai.cli_args import create_parser_for_docs
import json, sys
result = []
for flags in json.loads(sys.argv[1]):
    try:
        args = create_parser_for_docs().parse_args(["--model", sys.argv[2], *flags])
        result.append(read_settings(args).sampling)
    except (OSError, ValueError) as error:
        result.append(str(error))

from vllm.entrypoints.openai.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.tool_parsers import ToolParserManager
request = ChatCompletionRequest(model="llm", messages=[], tools=json.loads(sys.argv[3]))
parser = ToolParserManager.get_tool_parser("qwen3_xml")(None)
found = parser.extract_tool_calls(sys.argv[4], request)
result.append([item.function.model_dump() for item in found.tool_calls])
"""


def test_where_defaults_come_from_and_the_parser_outside_the_server(roots, tree, tmp_path):
    write(tmp_path / "generation_config.json", '{"top_p": 0.5, "eos_token_id": 1}')
    other = write(tmp_path / "other/generation_config.json", b'\xef\xbb\xbf{"top_k": 7}\r\n').parent
    launches = [
        [],
        ["--reasoning-parser", "qwen3"],
        ["--generation-config", "vllm"],
        ["--generation-config", str(other)],
        ["--override-generation-config", '{"temprature": 1}'],
        ["--override-generation-config", '{"top_p": 2}'],
        ["--default-chat-template-kwargs", "[]"],
    ]
    arguments = (json.dumps(launches), tmp_path, json.dumps(TOOLS), call("weather", days=2))
    *found, calls = run_inside(roots(tree, patched=True), BAD_DEFAULTS, *arguments)
    assert found[:4] == [{}, {"top_p": 0.5}, {}, {"top_k": 7}]
    for message, word in zip(found[4:], ("temprature", "top_p", "JSON object"), strict=True):
        assert word in message
    assert calls == [{"name": "weather", "arguments": '{"days": 2}'}]


def test_with_our_flags_off_answers_are_the_vendors(roots, tree, tmp_path):
    """No answer is sampled, since the mend of unstable-seed draws other numbers for a seed."""
    made = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
    history = [
        {"role": "user", "content": [{"type": "text", "text": "?"}]},
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "tool_call_id": "1", "content": "ok"},
    ]
    requests = [
        ("[hermes]", {"tools": TOOLS, "max_tokens": 99}),
        ("[hermes]", {"max_tokens": 99}),
        ("?", {"logprobs": True, "top_logprobs": 2}),
        ("?", {"temperature": None, "top_k": 1}),
        (history, {"chat_template_kwargs": {"enable_thinking": False}, "stop": "e"}),
    ]

    def without_ids(value):
        if isinstance(value, list):
            return list(map(without_ids, value))
        if not isinstance(value, dict):
            return value
        return {
            key: without_ids(item) for key, item in value.items() if key not in ("id", "created")
        }

    def answers(patched):
        flags = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes", IN_PROCESS)
        with started(tmp_path, roots(tree, patched=patched), *flags, replies=REPLIES) as server:
            for question, given in requests:
                fields = {"temperature": 0, "max_tokens": 8, **given}
                yield server.answer(question, **fields)
                yield server.chunks(question, stream_options={"include_usage": True}, **fields)

    assert without_ids(list(answers(True))) == without_ids(list(answers(False)))
