"""A request for a response, as the chat that it stands for."""

import json

import pytest

from overlays.api.responses_api.payload.protocol import ResponsesRequest
from overlays.api.responses_api.payload.to_chat import chat_request
from overlays.api.responses_api.payload.tools import Toolbox
from tests.overlays.conversations import user

URL = "data:image/png;base64,AAAA"


def chat(given="?", **fields):
    request = ResponsesRequest.model_validate({"model": "llm", "input": given, **fields})
    return chat_request(request, Toolbox(request))


def messages(*items, **fields):
    found = chat(list(items), **fields)["messages"]
    return [{key: value for key, value in message.items() if value} for message in found]


def functions(*tools, given="?"):
    return [tool["function"] for tool in chat(given, tools=list(tools))["tools"]]


def function(name, **fields):
    return {"type": "function", "name": name, **fields}


def namespace(name, *tools, **fields):
    return {"type": "namespace", "name": name, "tools": list(tools), **fields}


def said(text):
    return {"role": "assistant", "content": [{"type": "output_text", "text": text}]}


def thought(**texts):
    kinds = {"summary": "summary_text", "content": "reasoning_text"}
    parts = {name: [{"type": kinds[name], "text": text}] for name, text in texts.items()}
    return {"type": "reasoning", "content": None, "encrypted_content": "x", **parts}


def made(call_id, name="f", **fields):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}", **fields}


def result(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def test_instructions_come_first_and_a_late_developer_stays_where_it_is():
    texts = [{"type": "input_text", "text": text} for text in ("Be", "brief.")]
    assert messages(user("?"), {"role": "developer", "content": texts}, instructions="Help.") == [
        {"role": "system", "content": "Help."},
        user("?"),
        {"role": "developer", "content": "Be\nbrief."},
    ]


def test_the_items_of_one_answer_make_one_turn_and_results_follow_the_order_of_calls():
    script = {"type": "custom_tool_call", "call_id": "2", "name": "run", "input": "ls"}
    answer = [thought(content="Raw.", summary="Short."), said("A"), made("1", namespace="n")]
    turn, first, second = messages(*answer, said("B"), script, result("2", "b"), result("1", "a"))
    assert (turn["reasoning_content"], turn["content"]) == ("Raw.", "AB")
    assert [call["function"] for call in turn["tool_calls"]] == [
        {"name": "n.f", "arguments": "{}"},
        {"name": "run", "arguments": {"input": "ls"}},
    ]
    assert (first["content"], second["content"]) == ("a", "b")


def test_a_new_answer_begins_a_new_turn():
    hosted = {"type": "web_search_call", "action": {}}
    found = messages(said("A"), said("B"), thought(summary="Hm."), hosted, said("C"))
    assert [(m.get("reasoning_content"), m["content"]) for m in found] == [
        *((None, "A"), (None, "B"), ("Hm.", "C"))
    ]
    found = messages(made("1"), result("1", "a"), made("2"), result("2", "b"))
    assert [message["role"] for message in found] == ["assistant", "tool"] * 2


def test_images_become_the_chats_parts_in_questions_and_in_results():
    parts = [{"type": "input_text", "text": "See:"}, {"type": "input_image", "image_url": URL}]
    question, _, shown = messages(user(parts), made("1"), result("1", parts))
    expected = [{"type": "text", "text": "See:"}, {"type": "image_url", "image_url": {"url": URL}}]
    assert question["content"] == shown["content"] == expected


def test_the_model_is_shown_a_custom_tools_grammar_and_a_namespaces_description_once():
    grammar = {"type": "grammar", "syntax": "lark", "definition": 'start: "x"'}
    patch = {"type": "custom", "name": "patch", "description": "Edits.", "format": grammar}
    first, second = functions(
        namespace("n", function("f", strict=True), patch, description="Ours.")
    )
    assert first == {"name": "n.f", "description": "About all tools of n: Ours.", "strict": True}
    assert second["description"] == 'Edits.\n\n`input` follows this lark grammar:\nstart: "x"'
    assert second["parameters"]["required"] == ["input"]


def test_items_add_tools_and_hosted_ones_are_left_out():
    search = {"type": "tool_search", "execution": "client"}
    given = [
        {"type": "additional_tools", "role": "developer", "tools": [function("g")]},
        {"type": "tool_search_call", "call_id": "1", "arguments": {"query": "h"}},
        {"type": "tool_search_output", "call_id": "1", "tools": [namespace("n", function("h"))]},
    ]
    offered = functions({"type": "web_search"}, search, function("g"), given=given)
    assert [one["name"] for one in offered] == ["tool_search", "g"]
    unlisted = chat(given, tools=[search])["unlisted_tools"]
    assert unlisted == [{"type": "function", "function": {"name": "n.h"}}]
    assert chat(given, tools=[search], tool_choice="required")["tools"][-1:] == unlisted
    asked, found = messages(*given)
    assert asked["tool_calls"][0]["function"]["arguments"] == {"query": "h"}
    assert json.loads(found["content"]) == unlisted
    assert "tools" not in chat(tools=[{"type": "tool_search", "execution": "server"}])


def test_two_tools_cannot_share_a_name():
    with pytest.raises(ValueError, match=r"both be called n\.f"):
        functions(function("n.f"), namespace("n", function("f")))


def test_allowed_tools_may_name_a_namespace_and_a_hosted_tool():
    tools = [function("f"), namespace("n", function("g"), function("h")), {"type": "web_search"}]
    allowed = [{"type": "namespace", "name": "n"}, {"type": "web_search"}]
    choice = {"type": "allowed_tools", "mode": "required", "tools": allowed}
    found = chat(tools=tools, tool_choice=choice)["tool_choice"]["allowed_tools"]
    assert found["mode"] == "required"
    assert [tool["function"]["name"] for tool in found["tools"]] == ["n.g", "n.h"]


def test_only_fields_that_the_chat_knows_are_handed_on():
    fields = {"top_k": 5, "temperature": None, "store": True, "client_metadata": {}, "n": 2}
    assert chat(
        reasoning={"effort": "low"}, text={"format": {"type": "json_object"}}, **fields
    ) == {
        "model": "llm",
        "messages": [user("?")],
        "stream": False,
        "top_k": 5,
        "reasoning_effort": "low",
        "response_format": {"type": "json_object"},
    }
