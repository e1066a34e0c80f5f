"""One parser of ours beside one of the release's, and our flags for defaults."""

import json

import pytest

from tests.overlays.conversations import REPLIES, TOOLS
from tests.servers import PARSERS, started
from tests.support import copy_root, patcher

pytestmark = pytest.mark.thorough


def told(server, question, **fields):
    """The reasoning and the calls, which must be the same streamed and whole."""
    message = server.answer(question, tools=TOOLS, **fields)["choices"][0]["message"]
    chunks = server.chunks(question, tools=TOOLS, **fields)
    found = []
    for pieces in ([message], [choice["delta"] for chunk in chunks for choice in chunk["choices"]]):
        thought = "".join(p.get("reasoning") or p.get("reasoning_content") or "" for p in pieces)
        calls = [item["function"] for p in pieces for item in p.get("tool_calls") or []]
        names = [item["name"] for item in calls if item.get("name")]
        found.append((thought.strip(), names, "".join(c.get("arguments") or "" for c in calls)))
    assert found[0][:2] == found[1][:2]
    return found[0][0], found[0][1], json.loads(found[0][2])


def serving(wheels, version, folder, left_out, *flags):
    root = copy_root(wheels(version), folder / "root")
    patcher("apply", "--root", root, "--without", left_out)
    return started(folder, root, *PARSERS, *flags, replies=REPLIES)


def test_our_tool_parser_after_their_reasoning_parser(wheels, tmp_path):
    defaults = "--default-chat-template-kwargs", '{"enable_thinking": false}'
    with serving(wheels, "0.11.2", tmp_path, "qwen3-reasoning-parser", *defaults) as server:
        found = told(server, "[own tag]", enable_thinking=True)
        assert found == ("Mine.", ["weather"], {"city": "007"})
        closed, opened = (
            server.answer("[prose]", **fields)["usage"]["prompt_tokens"]
            for fields in ({}, {"enable_thinking": True})
        )
        assert closed > opened


def test_our_reasoning_parser_before_their_tool_parser(wheels, tmp_path):
    with serving(wheels, "0.15.1", tmp_path, "qwen3-tool-parser") as server:
        assert told(server, "[held in tags]") == ("Hm.", ["weather"], {"city": "x"})
