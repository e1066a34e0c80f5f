"""The parsers in the patched tree's own server, as the openai client sees them."""

import json

import pytest

from tests.overlays.parser.parsing import CASES, call, comparable, tool
from tests.servers import IN_PROCESS, PARSERS, assembled, parts, run_inside, started

TOOLS = [tool("weather", city={"type": "string"}, days={"type": "integer"})]
REPLIES = {
    **{f"[{case['id']}]": case["output"] for case in CASES},
    "[weather]": f"They want 天气.\n</think>\n\nOne moment.\n\n{call('weather', city='北京', days=2)}",
    "[hermes]": 'Easy.\n</think>\n\n<tool_call>\n{"name": "weather", "arguments": {"days": 2}}\n</tool_call>',
}
QUESTION = [{"role": "user", "content": "[weather]"}]


@pytest.fixture
def server(servers, roots, tree):
    return servers.get(roots(tree, patched=True), *PARSERS, replies=REPLIES)


def test_reasoning_and_a_call_stream_to_the_openai_client(server):
    with server.openai.chat.completions.stream(
        model="llm", messages=QUESTION, tools=TOOLS
    ) as stream:
        events = [event.type for event in stream]
        [choice] = stream.get_final_completion().choices
    assert events.count("tool_calls.function.arguments.delta") > 2
    assert (choice.message.reasoning_content, choice.message.content) == (
        "They want 天气.",
        "One moment.",
    )
    [made] = choice.message.tool_calls
    assert (made.function.name, choice.finish_reason) == ("weather", "tool_calls")
    assert json.loads(made.function.arguments) == {"city": "北京", "days": 2}


def tokens_in(text):
    """For the tiny model: a token for each byte, and one for each of its tags."""
    for tag in ("<think>", "</think>", "<tool_call>", "</tool_call>"):
        text = text.replace(tag, "#")
    return len(text.encode())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case_over_http(server, case):
    fields = {"chat_template_kwargs": {"enable_thinking": case["thinking"]}}
    if case.get("tools"):
        fields["tools"] = case["tools"]
    if case["finish"] == "length":
        fields["max_tokens"] = tokens_in(case["output"])
    whole = parts(server.answer(f"[{case['id']}]", **fields))
    assert assembled(server.chunks(f"[{case['id']}]", **fields)) == whole
    assert comparable(whole) == comparable(case["expect"])
    assert whole["finish_reason"] == ("tool_calls" if whole["tool_calls"] else case["finish"])


def test_our_reasoning_parser_beside_the_vendors_tool_parser(roots, tree, tmp_path):
    flags = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes", *PARSERS[3:], IN_PROCESS)
    with started(tmp_path, roots(tree, patched=True), *flags, replies=REPLIES) as server:
        result = parts(server.answer("[hermes]", tools=TOOLS))
    assert (result["reasoning"], result["content"]) == ("Easy.", "")
    assert result["tool_calls"] == [{"name": "weather", "arguments": '{"days": 2}'}]


def test_the_tool_parser_outside_the_server(roots, tree):
    program = f"""
from vllm.entrypoints.openai.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.tool_parsers import ToolParserManager
request = ChatCompletionRequest(model="llm", messages=[], tools={TOOLS!r})
parser = ToolParserManager.get_tool_parser("qwen3_xml")(None)
found = parser.extract_tool_calls({call("weather", days=2)!r}, request)
result = [item.function.model_dump() for item in found.tool_calls]
"""
    expected = [{"name": "weather", "arguments": '{"days": 2}'}]
    assert run_inside(roots(tree, patched=True), program) == expected
