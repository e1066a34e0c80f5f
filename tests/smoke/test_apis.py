"""/v1/messages and /v1/responses: a sound answer passes, and each fault of its format fails."""

import json

import pytest

from tests.smoke.smoking import answers, outcomes, smoke

ARGUMENTS = '{"city": "%s", "days": 4}'
USAGE = {"input_tokens": 9, "output_tokens": 5, "total_tokens": 14}


def message(*content, stop_reason=None):
    head = {"id": "m1", "type": "message", "role": "assistant", "usage": USAGE}
    return {**head, "content": content, "stop_reason": stop_reason}


def messages_stream():
    call = {"type": "tool_use", "id": "c1", "name": "get_weather", "input": {}}
    delta = {"type": "input_json_delta", "partial_json": ARGUMENTS % "Porto"}
    return [
        {"type": "message_start", "message": message()},
        {"type": "ping"},
        {"type": "content_block_start", "index": 0, "content_block": call},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {}},
        {"type": "message_stop"},
    ]


def response(*output):
    return {
        "id": "r1",
        "object": "response",
        "status": "completed",
        "output": output,
        "usage": USAGE,
    }


def responses_stream():
    call = {"type": "function_call", "call_id": "c1", "name": "get_weather"}
    made = {**call, "arguments": ARGUMENTS % "Turin"}
    events = [
        {"type": "created", "response": response()},
        {"type": "output_item.added", "output_index": 0, "item": {**call, "arguments": ""}},
        {"type": "function_call_arguments.delta", "output_index": 0, "delta": made["arguments"]},
        {"type": "output_item.done", "output_index": 0, "item": made},
        {"type": "completed", "response": response(made)},
    ]
    return [
        {**event, "type": f"response.{event['type']}", "sequence_number": number}
        for number, event in enumerate(events)
    ]


STREAMS = {"messages": messages_stream, "responses": responses_stream}
ANSWERS = {
    "messages": message({"type": "text", "text": "19 degrees."}, stop_reason="end_turn"),
    "responses": response(
        {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "28"}]}
    ),
}


def judged(api, without=None, swap=("", ""), status=0):
    """The result of the API's check of tools, and the requests that it sent."""
    seen, events = [], [event for n, event in enumerate(STREAMS[api]()) if n != without]
    stream = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    assert swap[0] in stream

    def serve(handler):
        if handler.path != f"/v1/{api}":
            return False
        seen.append(json.loads(handler.raw))
        if seen[-1].get("stream"):
            return handler.send(200, stream.replace(*swap, 1).encode(), "text/event-stream")
        return handler.send(200, ANSWERS[api])

    [result] = smoke("--only", f"{api}-tools", intercept=serve, status=status)["checks"]
    return result, seen


def test_a_message_is_sent_back_with_the_result_of_its_call():
    result, (first, second) = judged("messages")
    assert (result["status"], list(first["tools"][0])[-1]) == ("passed", "input_schema")
    _, [call], [answered] = (turn["content"] for turn in second["messages"])
    assert (call["input"], answered["tool_use_id"]) == ({"city": "Porto", "days": 4}, "c1")


def test_a_responses_items_are_sent_back_with_the_result_of_its_call():
    result, (first, second) = judged("responses")
    assert (result["status"], first["max_output_tokens"]) == ("passed", 4096)
    assert (first["tools"][0]["name"], "max_tokens" in first) == ("get_weather", False)
    _, call, answered = second["input"]
    assert (call["call_id"], answered["call_id"]) == ("c1", "c1")


@pytest.mark.parametrize(
    ("api", "fault", "expected"),
    [
        ("messages", {"without": 0}, "`message_start` first"),
        ("messages", {"without": 2}, "one block after another"),
        ("messages", {"without": 3}, "a call of get_weather with"),
        ("messages", {"without": 4}, "`content_block_stop` for each"),
        ("messages", {"without": 6}, "`message_stop` last"),
        ("messages", {"swap": ("event: message_start\n", "")}, "`event: message_start`"),
        ("messages", {"swap": ('"index": 0', '"index": 1')}, "numbered from 0"),
        ("messages", {"swap": ("input_json_delta", "text_delta")}, "a delta that fits"),
        ("messages", {"swap": ('n": "tool_use"', 'n": "tool_calls"')}, "known `stop_reason`"),
        ("messages", {"swap": ('n": "tool_use"', 'n": "end_turn"')}, "finish_reason tool_calls"),
        ("messages", {"swap": ('"input_tokens": 9', '"input_tokens": 0')}, "above 0"),
        ("messages", {"swap": ('"id": "c1"', '"id": 1')}, "Anthropic's format"),
        ("responses", {"without": 0}, "`response.created` first"),
        ("responses", {"without": 1}, "`output_item.added`"),
        ("responses", {"without": 3}, "`output_item.done` for each"),
        ("responses", {"without": 4}, "`response.completed` last"),
        ("responses", {"swap": ('number": 2', 'number": 1')}, "rising sequence numbers"),
        ("responses", {"swap": ('"r1"', '"r0"')}, "one id in a stream"),
        ("responses", {"swap": ("Turin", "Milan")}, "that its deltas make"),
        ("responses", {"swap": ('"delta": "', '"delta": 1, "x": "')}, "Responses API's format"),
    ],
    ids=str,
)
def test_a_fault_in_a_stream_fails(api, fault, expected):
    result, _ = judged(api, status=1, **fault)
    assert expected in result["expected"]
    assert f"/v1/{api}" in result["repeat"]


def test_a_route_that_is_absent_is_skipped_even_by_a_strict_run():
    report = smoke("--suite", "patched", "--strict", "--only", "chat,messages*,responses*")
    assert list(outcomes(report).values()) == ["passed", *["skipped"] * 4]
    assert "/v1/responses, which it lacks" in report["checks"][-1]["reason"]


@pytest.mark.parametrize("api", STREAMS)
@pytest.mark.parametrize(("status", "expected"), [(200, "text with"), (500, "HTTP 200")])
def test_a_wrong_answer_or_an_error_is_no_absence(api, status, expected):
    wrong = answers(status, ANSWERS[api], to=f"/v1/{api}")
    [result] = smoke("--only", api, intercept=wrong, status=1)["checks"]
    assert expected in result["expected"]
