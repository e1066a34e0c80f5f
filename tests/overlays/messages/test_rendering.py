"""What a scripted server can't show: many tokens in one chunk, and a stream that breaks."""

import anthropic
import httpx2
import pytest

from tests.overlays.messages.asking import parts, read_stream, request_of
from tests.overlays.parser.parsing import CASES, CASES_FILE, comparable
from tests.servers import run_inside

PROGRAM = """
import asyncio, json, sys, types
from vllm._overlays.chat_api.response_reader import ResponseReader
from vllm._overlays.chat_api.usage import TokenCounter
from vllm._overlays.messages_api import bridge, create_message
from vllm._overlays.qwen3_output import Parser

async def rendered(case, size, ending):
    async def lines():
        text = case["output"]
        for start in range(0, len(text), size):
            yield {"choices": [{"index": 0, "delta": {"content": text[start : start + size]}}]}
        for line in ending:
            yield line

    async def answer(chat, raw_request):
        parser = lambda: Parser(case["thinking"], case.get("tools"))
        tokenizer = types.SimpleNamespace()
        return bridge._events(ResponseReader(parser, TokenCounter(tokenizer)).read_stream(lines()))

    bridge.answer, bridge.keeps_thinking_budget = answer, bool
    body = {"model": "llm", "max_tokens": 1, "messages": [{"role": "user", "content": "?"}]}
    return "".join([text async for text in await create_message({**body, "stream": True}, None)])

def end(reason):
    usage = {"choices": [], "usage": {"prompt_tokens": 1, "completion_tokens": 1}}
    return [{"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}, usage]

cases = list(map(json.loads, open(sys.argv[1])))
result = {
    case["id"]: [asyncio.run(rendered(case, size, end(case["finish"]))) for size in (7, 23, 61)]
    for case in cases
}
error = {"error": {"message": "It overflowed.", "code": 500}}
result["broken"] = [asyncio.run(rendered(cases[0], 7, it)) for it in ([error], [], end("abort"))]
"""


@pytest.fixture(scope="module")
def streams(roots):
    return run_inside(roots(patched=True), PROGRAM, CASES_FILE)


def read(stream):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, text=stream))
    http = httpx2.Client(transport=transport, trust_env=False)
    client = anthropic.Anthropic(api_key="none", base_url="http://127.0.0.1", http_client=http)
    return read_stream(client, **request_of("?"))


def test_blocks_never_overlap_however_many_tokens_a_chunk_has(streams):
    for case in CASES:
        for stream in streams[case["id"]]:
            assert comparable(parts(read(stream))) == comparable(case["expect"]), case["id"]


def test_a_stream_that_breaks_ends_in_an_error_event(streams):
    for stream, words in zip(streams["broken"], ["overflowed", "gave up", "gave up"], strict=True):
        with pytest.raises(anthropic.APIStatusError, match=words) as raised:
            read(stream)
        assert raised.value.body["error"]["type"] == "api_error"
