"""What a test's server is scripted to say, and the parser cases over HTTP."""

from tests.overlays.parser.parsing import CASES, call, comparable, tool
from tests.servers import PARSERS, assembled, parts

TOOLS = [tool("weather", city={"type": "string"}, days={"type": "integer"}), tool("clock")]
PROSE = "你好、こんにちは 😀 and so on."
REPLIES = {
    "<tool_response>\nSunny": "It is known.\n</think>\n\nSunny in 北京 at noon.",
    "<tool_response>\n12:00": f"Now the sky.\n</think>\n\n{call('weather', city='北京', days=2)}",
    "[loop]": f"First the time.\n</think>\n\nOne moment.\n\n{call('clock')}",
    "[two calls]": f"Both.\n</think>\n\n{call('clock')}\n{call('weather', city='007')}",
    "[prose]": f"Let me see.\n</think>\n\n{PROSE}",
    "[json]": 'Not {JSON} yet.\n</think>\n\n{"size": 3}',
    "One.\n\nTwo.<|im_end|>": "Merged.\n</think>\n\nYes.",
    "<think>\nRemembered.\n</think>": "So.\n</think>\n\nYes.",
    "[held at once]": '{"city": "x"}',
    "[held later]": 'Hm.\n</think>\n\n{"city": "x"}',
    "[held in a list]": 'Hm.\n</think>\n\n[{"name": "weather", "parameters": {"city": "x"}}]',
    "[held in tags]": f"Hm.\n</think>\n\n{call('weather', city='x')}",
    "[own tag]": f"<think>\nMine.\n</think>\n\n{call('weather', city='007')}",
    "[react]": "After Observation: I stop.\n</think>\n\nAction: look\nObservation: made up",
    "[gives up]": "I wonder.<|im_end|>\n\nStill an answer.",
    "[calls unclosed]": f"At once.\n{call('clock')}<|im_end|>\n\nNever said.",
    "[drafts a call]": f"{call('clock')}\n</think>\n\n",
    "[sky]": " blue.",
    "[endless]": "a" * 9000,
    **{f"[{case['id']}]": case["output"] for case in CASES},
}


def user(text):
    return {"role": "user", "content": text}


def after_a_call(arguments='{"city": "x"}', **message):
    made = {"id": "1", "index": 0, "function": {"name": "weather", "arguments": arguments}}
    assistant = {"role": "assistant", "content": None, "tool_calls": [made], **message}
    return [user("?"), assistant, {"role": "tool", "tool_call_id": "1", "content": "ok"}]


def system(content, role="system"):
    return {"role": role, "content": content}


def chat_server(servers, root):
    flags = ("--enable-chunked-prefill", "--enable-prefix-caching", "--max-num-seqs", "4")
    return servers.get(root, *PARSERS, *flags, replies=REPLIES)


def both_ways(server, question, **fields):
    whole = parts(server.answer(question, **fields))
    assert assembled(server.chunks(question, **fields)) == whole
    return whole


def tokens_in(text):
    """For the tiny model: a token for each byte, and one for each of its tags."""
    for tag in ("<think>", "</think>", "<tool_call>", "</tool_call>"):
        text = text.replace(tag, "#")
    return len(text.encode())


def check_case(server, case):
    """Through the openai client, whole and streamed, in fields that every release knows."""
    request = {"model": "llm", "messages": [user(f"[{case['id']}]")]}
    request["extra_body"] = {"chat_template_kwargs": {"enable_thinking": case["thinking"]}}
    if case.get("tools"):
        request["tools"] = case["tools"]
    if case["finish"] == "length":
        request["max_tokens"] = tokens_in(case["output"])
    create = server.openai.chat.completions.create
    whole = parts(create(**request).to_dict())
    streamed = assembled([chunk.to_dict() for chunk in create(**request, stream=True)])
    assert streamed == whole, (streamed, whole)
    assert comparable(whole) == comparable(case["expect"]), whole
    ending = "tool_calls" if whole["tool_calls"] else case["finish"]
    assert whole["finish_reason"] == ending, whole
