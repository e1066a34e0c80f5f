import itertools
import json
import re

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from transformers.utils.chat_template_utils import render_jinja_template

from tests.overlays.parser.parsing import parse, tool
from tests.support import REPOSITORY

TAGS = [
    *("<think>", "</think>", "<tool_call>", "</tool_call>", "<function=f>", "</function>"),
    *("<parameter=s>", "<parameter=u>", "<parameter=a>", "</parameter>"),
]
FRAGMENTS = st.one_of(
    st.sampled_from(TAGS),
    st.sampled_from(TAGS).map("\n{}\n".format),
    st.builds(lambda tag, length: tag[:length], st.sampled_from(TAGS), st.integers(1, 11)),
    st.sampled_from(
        ["\n", "\n\n", " ", " " * 300, "null", "[1,", "2]", "'", '"', "\\", ">", "中😀"]
    ),
    st.text(max_size=5),
)
TEXTS = st.lists(FRAGMENTS, max_size=25).map("".join)
TOOLS = [tool(s={"type": "string"}, u={"type": ["string", "null", "array"]}, a={"type": "array"})]
THINKING = st.sampled_from([True, False, None])


@pytest.mark.slow
@settings(max_examples=1500)
@given(TEXTS, st.lists(st.integers(0, 400)), THINKING, st.sampled_from(["stop", "length"]))
def test_any_cutting_gives_the_same_result(text, cuts, thinking, finish):
    edges = [0, *sorted(cuts), None]
    pieces = [text[start:end] for start, end in itertools.pairwise(edges)]
    whole = parse(text, thinking, TOOLS, finish)
    assert parse(pieces, thinking, TOOLS, finish) == whole
    assert parse(list(text), thinking, TOOLS, finish) == whole
    finished = whole["tool_calls"] if finish == "stop" else whole["tool_calls"][:-1]
    assert all(isinstance(json.loads(item["arguments"]), dict) for item in finished)


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*TAGS, "\n", " ", "§", "\n§\n"]), max_size=25).map("".join), THINKING
)
@example("<function=f>§<parameter=s>§</think>", True)
def test_no_text_is_dropped(text, thinking):
    assert str(parse(text, thinking, TOOLS)).count("§") == text.count("§")


# What serving.md's rules read otherwise than the template wrote it; docs/serving.md lists these.
_ENDS_A_VALUE = re.compile(
    r"(^|\n)(<parameter=|</function>|</tool_call>)"
    r"|</parameter>\s*(<parameter=|</function>|</tool_call>|<tool_call>\s*<function=|\n<function=)"
)
SCALARS = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False, allow_infinity=False)
)
VALUES = st.one_of(
    TEXTS.filter(lambda text: not _ENDS_A_VALUE.search(text)),
    SCALARS,
    st.recursive(
        st.one_of(SCALARS, st.text()),
        lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
        max_leaves=6,
    ),
)
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_TYPES |= {dict: "object", type(None): "null"}


@pytest.fixture(scope="module", params=["ours", "qwen3_5_think", "qwen3_5_nothink", "qwen3_6"])
def template(request):
    if request.param == "ours":
        return (REPOSITORY / "patcher/rehearsal/chat_template.jinja").read_text()
    folder = request.getfixturevalue("qwen_files")
    return (folder / f"{request.param}.chat_template.jinja").read_text()


def render(template, messages, **options):
    return render_jinja_template([messages], chat_template=template, **options)[0][0]


@settings(max_examples=150)
@given(
    st.lists(st.dictionaries(st.sampled_from("abc"), VALUES), max_size=3),
    st.sampled_from(["", "Hi."]),
)
def test_calls_that_a_template_renders_parse_back(template, calls, content):
    tools = [
        tool(f"f{index}", **{key: {"type": _TYPES[type(value)]} for key, value in values.items()})
        for index, values in enumerate(calls)
    ]
    made = [{"function": {"name": f"f{n}", "arguments": values}} for n, values in enumerate(calls)]
    answer = {
        "role": "assistant",
        "content": content,
        "reasoning_content": "R.",
        "tool_calls": made,
    }
    text = render(template, [{"role": "user", "content": "?"}, answer])
    output = text.partition("<|im_start|>assistant\n<think>\n")[2].removesuffix("<|im_end|>\n")
    result = parse(output, True, tools)
    assert (result["reasoning"], result["content"]) == ("R.", content)
    assert [json.loads(item["arguments"]) for item in result["tool_calls"]] == calls


@pytest.mark.parametrize("thinking", [True, False])
def test_each_template_frames_a_tool_loop_as_ours_does(template, thinking):
    made = {"function": {"name": "f", "arguments": {"s": "x", "a": [1]}}}
    messages = [
        {"role": "system", "content": "S"},
        {"role": "user", "content": "first"},
        {"role": "assistant", "content": "A", "reasoning_content": "dropped"},
        {"role": "user", "content": "second"},
        {"role": "assistant", "content": "B", "reasoning_content": "R", "tool_calls": [made, made]},
        {"role": "tool", "content": "1"},
        {"role": "tool", "content": "2"},
    ]
    written = "<tool_call>\n<function=f>\n<parameter=s>\nx\n</parameter>\n<parameter=a>\n[1]\n"
    written += "</parameter>\n</function>\n</tool_call>"
    turns = [
        *("system\nS", "user\nfirst", "assistant\nA", "user\nsecond"),
        f"assistant\n<think>\nR\n</think>\n\nB\n\n{written}\n{written}",
        "user\n<tool_response>\n1\n</tool_response>\n<tool_response>\n2\n</tool_response>",
    ]
    opening = "<|im_start|>assistant\n<think>\n" + ("" if thinking else "\n</think>\n\n")
    expected = "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns) + opening
    assert (
        render(template, messages, add_generation_prompt=True, enable_thinking=thinking) == expected
    )
