"""Ask /v1/messages as Anthropic's own client does, and check what every tree must answer."""

import json
import re

import anthropic
import pytest

from tests.overlays.conversations import PROSE, TOOLS, tokens_in, user
from tests.overlays.parser.parsing import comparable

ROUTE = "/v1/messages"
ON, OFF = {"type": "adaptive"}, {"type": "disabled"}


def tools_of(functions):
    described = (tool["function"] for tool in functions)
    return [{"name": f["name"], "input_schema": f.get("parameters") or {}} for f in described]


def text(words):
    return {"type": "text", "text": words}


def client_of(server, **options):
    http = anthropic.DefaultHttpxClient(trust_env=False)
    options = {"api_key": "none", "max_retries": 0, "timeout": 120, **options}
    return anthropic.Anthropic(base_url=server.url, http_client=http, **options)


def request_of(question, **fields):
    messages = [user(question)] if isinstance(question, str) else question
    return {"model": "llm", "max_tokens": 1000, "messages": messages, **fields}


def read_stream(client, **request):
    """The SDK's own reading, after a check that the events come in the documented order."""
    with client.messages.stream(**request) as stream:
        names = "".join(_letter(event) for event in stream)
        message = stream.get_final_message()
    assert re.fullmatch(r"<(\[h*s\]|\[t+\]|\[j*\])*d>", names), names
    return message


def _letter(event):
    letters = {"message_start": "<", "message_delta": "d", "message_stop": ">"}
    letters |= {"content_block_start": "[", "content_block_stop": "]"}
    letters |= {"thinking_delta": "h", "signature_delta": "s", "text_delta": "t"}
    letters |= {"input_json_delta": "j"}
    return letters.get(event.delta.type if event.type == "content_block_delta" else event.type, "")


def parts(message):
    blocks = message.content
    calls = [block for block in blocks if block.type == "tool_use"]
    assert len({call.id for call in calls}) == len(calls)
    return {
        "reasoning": "".join(block.thinking for block in blocks if block.type == "thinking"),
        "content": "".join(block.text for block in blocks if block.type == "text"),
        "tool_calls": [{"name": call.name, "arguments": call.input} for call in calls],
        "stop_reason": message.stop_reason,
    }


def both_ways(client, question, **fields):
    request = request_of(question, **fields)
    whole, streamed = client.messages.create(**request), read_stream(client, **request)
    anthropic.types.Message.model_validate(whole.to_dict())  # The client itself checks nothing.
    assert parts(whole) == parts(streamed)
    assert whole.stop_sequence == streamed.stop_sequence
    assert whole.usage.output_tokens == streamed.usage.output_tokens
    return streamed


def prompt_tokens(message):
    usage = message.usage
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens


def follow_up(message, result="ok"):
    """The answer as history, and the user's turn that it calls for."""
    calls = [block for block in message.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": c.id, "content": result} for c in calls]
    return [{"role": "assistant", "content": message.content}, user(results or "Go on.")]


def check_case(client, case):
    question = [user(f"[{case['id']}]")]
    fields = {"thinking": ON if case["thinking"] else OFF}
    fields["tools"] = tools_of(case.get("tools") or ())
    is_cut = case["finish"] == "length"
    limit = tokens_in(case["output"]) if is_cut else 4000
    message = both_ways(client, question, max_tokens=limit, **fields)
    found = parts(message)
    assert comparable(found) == comparable(case["expect"])
    ending = "tool_use" if found["tool_calls"] else "end_turn"
    assert message.stop_reason == ("max_tokens" if is_cut else ending)
    again = request_of([*question, *follow_up(message)], max_tokens=1, **fields)
    assert prompt_tokens(client.messages.create(**again)) > prompt_tokens(message)


def check_a_session(server):
    """A tool loop, counting and both ends of the window: all that leans on the tree's handler."""
    client, (weather, clock) = client_of(server), tools_of(TOOLS)
    fields = {"tools": [{**weather, "defer_loading": True}, clock], "thinking": ON}
    messages, made = [user("[loop]")], []
    for result in ("12:00", "Sunny", None):
        message = both_ways(client, messages, **fields)
        counted = client.messages.count_tokens(model="llm", messages=messages, **fields)
        assert counted.input_tokens == prompt_tokens(message)
        made += [(call["name"], call["arguments"]) for call in parts(message)["tool_calls"]]
        messages += follow_up(message, result)
    assert made == [("clock", {}), ("weather", {"city": "北京", "days": 2})]
    assert (parts(message)["content"], message.stop_reason) == (
        "Sunny in 北京 at noon.",
        "end_turn",
    )

    budget = {"type": "enabled", "budget_tokens": 1024}
    roomy = both_ways(client, "[prose]", max_tokens=10**6, thinking=budget)
    assert parts(roomy)["content"] == PROSE
    for stream in (False, True):
        with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > \d"):
            client.messages.create(**request_of("a" * 9000, stream=stream))


def refusal(response):
    body = response.json()
    assert (body["type"], set(body["error"])) == ("error", {"type", "message"}), json.dumps(body)
    return response.status_code, body["error"]["type"], body["error"]["message"]
