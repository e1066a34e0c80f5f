import json

import pytest

from overlays.lib.qwen3_output.payload import Parser, starts_thinking
from overlays.lib.qwen3_output.payload.literals import MAX_DEPTH
from overlays.lib.qwen3_output.payload.values import MAX_TYPED
from tests.overlays.parser.parsing import CASES, call, chunks, comparable, parse, tool

TOOLS = [tool(a={"type": "string"}, n={"type": "integer"})]


def every_way(text, thinking=False, tools=TOOLS, finish="stop"):
    whole = parse(text, thinking, tools, finish)
    for size in (1, 2, 3, 7):
        assert parse(chunks(text, size), thinking, tools, finish) == whole
    return whole


def arguments(result):
    return [json.loads(item["arguments"]) for item in result["tool_calls"]]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    result = every_way(case["output"], case["thinking"], case.get("tools"), case["finish"])
    assert comparable(result) == comparable(case["expect"])


def of(*kinds):
    return {"type": list(kinds)}


@pytest.mark.parametrize(
    ("schema", "text", "expected"),
    [
        ({}, "12", '"12"'),
        (of("string"), "null", '"null"'),
        (of("string", "null"), "null", "null"),
        (of("string", "null"), "None", '"None"'),
        (of("string", "null"), '"quoted"', r'"\"quoted\""'),
        (of("integer", "null"), "None", "null"),
        (of("string", "integer"), "12", "12"),
        (of("string", "integer"), "007", '"007"'),
        (of("string", "array"), "[1, 2, 3, 4, 5, 6, 7, 8]", "[1, 2, 3, 4, 5, 6, 7, 8]"),
        (of("integer"), "3.0", "3"),
        (of("integer"), "1e3", "1000"),
        (of("integer"), "12345678901234567890123.0", "12345678901234567890123"),
        (of("integer"), "3.5", '"3.5"'),
        (of("integer"), "1e-999999999999999999999", '"1e-999999999999999999999"'),
        (of("integer"), " 4 ", "4"),
        (of("integer"), "1 2", '"1 2"'),
        (of("integer"), "1_000", "1000"),
        (of("integer"), "1+1", '"1+1"'),
        (of("integer"), "True", '"True"'),
        (of("integer"), "null", '"null"'),
        (of("integer"), "", '""'),
        (of("integer"), "9" * 5000, "9" * 5000),
        (of("number"), "5", "5"),
        (of("number"), ".5", "0.5"),
        (of("number"), "1e999", '"1e999"'),
        (of("number"), "NaN", '"NaN"'),
        (of("number"), "1j", '"1j"'),
        (of("boolean"), "1", '"1"'),
        (of("boolean"), "false", "false"),
        (of("array"), "(1, 'a',)", '[1, "a"]'),
        (of("array"), "[Infinity]", '"[Infinity]"'),
        (of("array"), "[,]", '"[,]"'),
        (of("array"), "[1)", '"[1)"'),
        (of("array"), '{"a": 1}', r'"{\"a\": 1}"'),
        (of("object"), "{1, 2}", '"{1, 2}"'),
        (of("object"), r"{'a': 'it\'s', 'b': '中'}", r'{"a": "it' + r"'s" + r'", "b": "\u4e2d"}'),
        (of("object"), "__import__('os').getcwd()", "\"__import__('os').getcwd()\""),
        ({"enum": [1, 2]}, "2", "2"),
        ({"enum": ["1", "2"]}, "2", '"2"'),
        (of("integer", "number"), "3.5", "3.5"),
        ({"minimum": 0}, "2", "2"),
        ({"required": ["a"]}, '{"a": 1}', '{"a": 1}'),
        ({"required": True}, "{}", '"{}"'),
        ({"anyOf": [{"type": "integer"}, {"items": {}}]}, "[1]", "[1]"),
        ({"anyOf": [{"type": "integer"}], "items": {}}, "[1]", '"[1]"'),
        ({"const": True}, "True", "true"),
        ({"oneOf": [{"type": "boolean"}, {"type": "string"}]}, "true", "true"),
        ({"allOf": [{"type": "integer"}]}, "2", "2"),
        ({"type": "integer", "nullable": True}, "null", "null"),
        ({"anyOf": [{"$ref": "#/properties/x"}, {"type": "integer"}]}, "2", "2"),
        ({"$ref": "#/nowhere"}, "2", '"2"'),
        ({"$ref": "#"}, '{"x": 1}', '{"x": 1}'),
        ({"type": {"odd": 1}, "anyOf": 3}, "2", '"2"'),
    ],
    ids=lambda value: str(value)[:30],
)
def test_types(schema, text, expected):
    [result] = every_way(call(x=text), tools=[tool(x=schema)])["tool_calls"]
    assert result["arguments"] == f'{{"x": {expected}}}'


def test_nesting_past_the_limit_stays_text():
    tools = [tool(x=of("array"))]
    deep, deeper = ("[" * depth + "]" * depth for depth in (MAX_DEPTH, MAX_DEPTH + 1))
    assert isinstance(arguments(parse(call(x=deep), tools=tools))[0]["x"], list)
    assert arguments(parse(call(x=deeper), tools=tools)) == [{"x": deeper}]


def test_a_value_past_the_size_limit_stays_text():
    tools = [tool(x=of("array"))]
    for length, kind in ((16 << 20, list), (MAX_TYPED, str)):
        result = parse(call(x=f'["{"a" * length}"]'), tools=tools)
        assert isinstance(arguments(result)[0]["x"], kind)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("<parameter=a>\n\nx\n\n</parameter>\n</function>", {"a": "\nx\n"}),
        ("<parameter=a>\n</parameter>\n</function>", {"a": ""}),
        (
            "<parameter=a>\nx\n</parameter>\ny\n</parameter>\n</function>",
            {"a": "x\n</parameter>\ny"},
        ),
        ("<parameter=a>\nx <parameter=n> y\n</parameter>", {"a": "x <parameter=n> y"}),
        ("<parameter=a>\n&lt;\n</function>", {"a": "&lt;"}),
        ("<parameter=a>\nx\n</tool_call>", {"a": "x"}),
        ("<parameter=a>\nx\n", {"a": "x"}),
        ("<parameter=a>\nx\n</para", {"a": "x\n</para"}),
        ("<parameter=a>\nx\n<function=g>\n</parameter>", {"a": "x\n<function=g>"}),
        ("<parameter=a>\nx\n</parameter>\n<parameter=a>\ny\n</parameter>", {"a": "y"}),
        ("<parameter=a>\nx\n</parameter>" + " " * 999 + "</function>", {"a": "x"}),
        ("", {}),
    ],
    ids=lambda value: str(value)[:40],
)
def test_values_and_missing_tags(body, expected):
    result = every_way(f"<tool_call>\n<function=f>\n{body}")
    assert (arguments(result), result["content"]) == ([expected], "")


def test_a_new_call_ends_one_that_lacks_both_closers():
    text = "<function=f>\n<parameter=a>\nx\n</parameter>\n" + call(a="y")
    assert arguments(every_way(text)) == [{"a": "x"}, {"a": "y"}]


@pytest.mark.parametrize(
    "text",
    [
        "see <function=f> here",
        '<tool_call>\n{"name": "f"}\n</tool_call>',
        "<tool_call>\n<function=f",
        "<function=>",
        "</function></tool_call><parameter=a>",
        "\n\n  indented, and newlines \n\n",
    ],
)
def test_prose_is_kept_exactly(text):
    result = every_way(text)
    assert (result["content"], result["tool_calls"]) == (text, [])


def test_markup_is_text_without_tools():
    assert every_way(call(a="x"), tools=None)["content"] == call(a="x")


def test_text_around_calls():
    result = every_way(f"One.\n\n{call()}\nTwo: {call()}\n{call()}\nUse </tool_call> to end.")
    assert result["content"] == "One.\nTwo: \nUse </tool_call> to end."
    assert arguments(result) == [{}, {}, {}]


def test_spaces_before_the_first_call_are_not_content():
    assert every_way(f"  {call()}")["content"] == ""


def test_text_inside_a_call_is_content():
    result = every_way("<function=f>\nstray\n<parameter=n>\n1\n</parameter>\n</function>")
    assert (result["content"], arguments(result)) == ("stray", [{"n": 1}])


@pytest.mark.parametrize(
    ("text", "thinking", "reasoning", "content"),
    [
        ("<think>\nr\n</think>\n\n    code\n", True, "r", "    code\n"),
        ("r <think> s</think>c</think>", True, "r <think> s", "c</think>"),
        ("<thin", True, "<thin", ""),
        ("r</thi", True, "r</thi", ""),
        ("<thin", None, "", "<thin"),
        ("r <tool_</think>c", True, "r <tool_", "c"),
        ("r \n", True, "r \n", ""),
        ("<think>r</think>c", False, "", "<think>r</think>c"),
        ("<think>\nr\n</think>\n\nc", None, "r", "c"),
        ("\n<thing> c</think>", None, "", "\n<thing> c</think>"),
    ],
)
def test_reasoning(text, thinking, reasoning, content):
    result = every_way(text, thinking)
    assert (result["reasoning"], result["content"]) == (reasoning, content)


@pytest.mark.parametrize("ending", ["", "\n", "\n</think>", "\n</think>\n\n"])
def test_calls_that_end_the_reasoning_are_calls(ending):
    result = every_way(f"r\n\n{call(n=1)}\n{call(n=2)}{ending}", thinking=True)
    assert (result["reasoning"], result["content"]) == ("r", "")
    assert (arguments(result), result["finish_reason"]) == ([{"n": 1}, {"n": 2}], "tool_calls")


@pytest.mark.parametrize(
    ("ending", "rest", "content", "calls"),
    [
        ("\nNo.\n</think>\n\nc", "\nNo.", "c", []),
        ("\n</think>\n\nc", "", "c", []),
        (f"\n</think>\n\n{call(n=2)}", "", "", [{"n": 2}]),
        (f"\nBetter:\n{call(n=2)}", "\nBetter:", "", [{"n": 2}]),
    ],
)
def test_a_drafted_call_stays_reasoning(ending, rest, content, calls):
    result = every_way(f"r\n{call(n=1)}{ending}", thinking=True)
    assert result["reasoning"] == f"r\n{call(n=1)}{rest}"
    assert (result["content"], arguments(result)) == (content, calls)


def test_no_cut_leaves_a_call_that_can_be_run():
    first, second = call(a="x"), call(a="y", n="2}")
    named, closed = second.index("=f>") + 3, second.index("</function>") + len("</function>")
    for length in range(len("<tool_call>"), len(second)):
        result = every_way(f"{first}\n{second[:length]}", finish="length")
        assert (result["finish_reason"], result["content"]) == ("length", "")
        finished, *cut = result["tool_calls"]
        assert json.loads(finished["arguments"]) == {"a": "x"}
        assert len(cut) == (length >= named)
        if named <= length < closed:
            with pytest.raises(json.JSONDecodeError):
                json.loads(cut[0]["arguments"])


@pytest.mark.parametrize("schema", [of("string"), of("string", "null"), of("string", "object")])
def test_strings_stream_as_they_arrive(schema):
    parser = Parser(False, [tool(a=schema)])
    parser.feed("<tool_call>\n<function=f>\n<parameter=a>\nthe first line of a long text")
    assert [piece.arguments for piece in parser.feed(" and on").calls] == [" and on"]


def test_parsers_share_nothing():
    texts = [call(a="x" * 30), f"r</think>{call(n=7)}"]
    parsers = [Parser(False, TOOLS), Parser(True, TOOLS)]
    seen = ["", ""]
    for position in range(max(map(len, texts))):
        for index, text in enumerate(texts):
            delta = parsers[index].feed(text[position : position + 1])
            seen[index] += "".join(piece.arguments for piece in delta.calls)
    assert list(map(json.loads, seen)) == [{"a": "x" * 30}, {"n": 7}]


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("<|im_start|>assistant\n<think>\n", True),
        ("<|im_start|>assistant\n<think>\n\n</think>\n\n", False),
        ("<|im_start|>user\n<think></think><|im_end|>\n<|im_start|>assistant\n", None),
    ],
)
def test_the_prompt_decides_the_starting_state(prompt, expected):
    assert starts_thinking(prompt) is expected


def test_a_mention_of_the_opener_survives_a_cut():
    assert every_way("see <tool_call>", finish="length")["content"] == "see <tool_call>"
