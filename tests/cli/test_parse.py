import json

import pytest

from tests.overlays.parser.parsing import CASES, CASES_FILE, call, comparable, tool
from tests.support import patcher, write


def results(*arguments, **options):
    return list(
        map(json.loads, patcher("parse", "--json", *arguments, **options).stdout.splitlines())
    )


@pytest.mark.parametrize("chunk", [0, 1, 2, 3, 5, 8, 13, 64])
def test_all_cases_at_any_chunk_size(chunk):
    found = results(CASES_FILE, "--chunk", chunk)
    assert list(map(comparable, found)) == [comparable(case["expect"]) for case in CASES]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_cases_as_windows_saves_them(encoding):
    saved = ("\n" + CASES_FILE.read_text()).replace("\n", "\r\n\r\n").encode(encoding)
    assert results(stdin=saved) == results(CASES_FILE)


def test_plain_text(tmp_path):
    text = f"Hm.\n</think>\n\n{call(n=7)}"
    assert results(stdin=text) == [
        {
            "reasoning": "Hm.",
            "content": None,
            "tool_calls": [{"name": "f", "arguments": '{"n": "7"}'}],
            "finish_reason": "tool_calls",
        }
    ]
    tools = write(tmp_path / "tools.json", json.dumps([tool(n={"type": "integer"})]))
    assert 'f {"n": 7}' in patcher("parse", "--tools", tools, stdin=text).stdout
    assert results("--no-thinking", stdin="a</think>b")[0]["content"] == "a</think>b"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"output": "a"}\n{"output": ', "-:2: not JSON"),
        (b'{"output": "a"}\n[1]', "-:2: expected a JSON object"),
        (b'{"output": 1}', "$.output"),
        (b'{"output": "a", "finish": "lenght"}', "expected stop or length"),
        (b'{"output": ' + b"[" * 200_000, "nested too deeply"),
        (b"a\n\xe9", "-:2: not UTF-8"),
        (b"a" * (65 << 20), "limit of 64 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input(content, message):
    assert message in patcher("parse", stdin=content, status=2).stderr
