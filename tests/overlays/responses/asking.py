"""Ask /v1/responses through the official SDK, whole and streamed."""

import json

from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from tests.overlays.conversations import TOOLS as CHAT_TOOLS
from tests.overlays.conversations import tokens_in
from tests.overlays.parser.parsing import comparable
from tests.servers import parts

_EVENT = TypeAdapter(ResponseStreamEvent)


def flat(tools):
    return [{"type": "function", **tool["function"]} for tool in tools]


TOOLS = flat(CHAT_TOOLS)


def post(server, given, **fields):
    return server.http.post("/v1/responses", json={"model": "llm", "input": given, **fields})


def steps_in(response):
    """The events of a stream, as JSON."""
    assert response.status_code == 200, response.text
    *frames, done, _ = response.text.split("\n\n")
    steps = [json.loads(frame.partition("\ndata: ")[2]) for frame in frames]
    assert [frame.partition("\n")[0] for frame in frames] == [f"event: {s['type']}" for s in steps]
    assert [step["sequence_number"] for step in steps] == list(range(len(steps)))
    assert done == "data: [DONE]"
    return steps


def streamed(server, given, **fields):
    """The last response of a stream, once the SDK's reader and its types have taken each event."""
    with server.openai.responses.stream(model="llm", input=given, **fields) as stream:
        steps = [step.to_dict(warnings=False) for step in stream]
    response = steps[-1]["response"]
    written = {}
    for step in steps:
        _EVENT.validate_python(step)
        if "delta" in step:
            written[step["item_id"]] = written.get(step["item_id"], "") + step["delta"]
    for item in response["output"]:
        assert written.get(item["id"], "") == text_of(item)
    done = [step["item"]["id"] for step in steps if step["type"] == "response.output_item.done"]
    assert done == [item["id"] for item in response["output"]]
    return response


def whole(server, given, **fields):
    response = server.openai.responses.create(model="llm", input=given, **fields).to_dict()
    Response.model_validate(response)
    return response


def text_of(item):
    if item["type"] in ("reasoning", "message"):
        return "".join(part["text"] for part in item["content"])
    return {"function_call": item.get("arguments"), "custom_tool_call": item.get("input")}.get(
        item["type"], ""
    )


def as_chat(response):
    """In the form of `tests.servers.parts`."""

    def joined(kind):
        return "".join(text_of(item) for item in response["output"] if item["type"] == kind)

    calls = [item for item in response["output"] if item["type"] == "function_call"]
    finish = {"incomplete": "length", "completed": "tool_calls" if calls else "stop"}
    return {
        "reasoning": joined("reasoning"),
        "content": joined("message"),
        "tool_calls": [{"name": call["name"], "arguments": call["arguments"]} for call in calls],
        "finish_reason": finish[response["status"]],
    }


def result_of(call, output):
    return {"type": f"{call['type']}_output", "call_id": call["call_id"], "output": output}


def check_case(server, case):
    """The chat route's answer comes both ways, and as history it makes the chat route's prompt."""
    question, tools = {"role": "user", "content": f"[{case['id']}]"}, case.get("tools") or []
    switch = {"chat_template_kwargs": {"enable_thinking": case["thinking"]}}
    limit = tokens_in(case["output"]) if case["finish"] == "length" else None
    offered = {"tools": tools} if tools else {}
    chat = server.answer([question], max_tokens=limit, **offered, **switch)
    assert comparable(parts(chat)) == comparable(case["expect"])

    message = chat["choices"][0]["message"]
    calls = message.get("tool_calls") or []
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in calls]
    history = [question, {**message, "content": message["content"] or ""}, *results]
    later = server.answer(history, max_tokens=1, **offered, **switch)["usage"]["prompt_tokens"]

    fields = {"tools": flat(tools), "extra_body": switch}
    for ask in (whole, streamed):
        response = ask(server, [question], max_output_tokens=limit, **fields)
        assert as_chat(response) == parts(chat)
        results = [result_of(item, "ok") for item in response["output"] if "call_id" in item]
        history = [question, *response["output"], *results]
        usage = whole(server, history, max_output_tokens=1, **fields)["usage"]
        assert usage["input_tokens"] == later or not response["output"]
