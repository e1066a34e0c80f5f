import json
import random

import pytest

from overlays.lib.grammar.payload import ToolCalls, Unsupported
from tests.overlays.grammar.schemas import (
    CASES,
    INTEGER,
    NULL,
    OWNER,
    STRING,
    is_valid,
    random_schema,
    record,
    strict_loads,
)
from tests.overlays.grammar.walking import admits, outputs, state_after
from tests.overlays.parser.parsing import call, parse


def tool(name, parameters, strict=True):
    function = {"name": name, "parameters": parameters, "strict": strict}
    return {"type": "function", "function": function}


def taking(schema):
    return ToolCalls([tool("f", record("a", a=schema))], True, False)


def as_qwen3_5(value):
    return json.dumps(value, ensure_ascii=False) if isinstance(value, (dict, list)) else str(value)


def as_qwen3_6(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def read_back(output, tools):
    """The parser's result, once every strict call in it has been validated."""
    functions = {item["function"]["name"]: item["function"] for item in tools}
    result = parse(output, tools=tools)
    for found in result["tool_calls"]:
        function, arguments = functions[found["name"]], strict_loads(found["arguments"])
        if function["strict"]:
            assert is_valid(function["parameters"] or {}, arguments), (function, output)
    return result


EDIT = record(
    ["path", "text"],
    path={**STRING, "minLength": 2, "maxLength": 12},
    text=STRING,
    mode={"enum": ["a", "null", 7]},
    note={"type": ["string", "null"]},
    force={"type": "boolean"},
    limit={"type": ["number", "null"]},
    lines={"type": "array", "items": STRING},
)
TOOLS = [
    tool("edit", EDIT),
    tool("edit_all", {"type": "object", "additionalProperties": INTEGER}),
    tool("now", None),
    tool("owner", CASES["pydantic"][0]),
    tool("zod", CASES["zod"][0]),
]
MIXED = [tool("f", record("a", a=INTEGER), strict=True), tool("g", {"if": 1}, strict=False)]


@pytest.mark.parametrize("parallel", [False, True])
def test_every_walk_is_read_back_as_valid_calls_and_nothing_else(parallel):
    counts = set()
    for output in outputs(ToolCalls(TOOLS, True, parallel), 10):
        result = read_back(output, TOOLS)
        assert not result["content"].strip()
        counts.add(len(result["tool_calls"]))
    assert min(counts) == 1
    assert (max(counts) > 1) == parallel


def test_a_random_tool_is_enforced_or_refused():
    enforced = 0
    for seed in range(60):
        rng = random.Random(seed)
        schema = record("a", a=random_schema(rng, 1), b=random_schema(rng, 1))
        if seed % 3 == 0:  # The parser pools the types of all branches.
            free = {"additionalProperties": random_schema(rng, 0)}
            schema["anyOf"] = [record(a=random_schema(rng, 0)), free]
        tools = [tool("f", schema)]
        try:
            found = list(outputs(ToolCalls(tools, True, False), 3, seed))
        except Unsupported:
            continue
        enforced += 1
        assert all(len(read_back(output, tools)["tool_calls"]) == 1 for output in found)
    assert enforced > 25


@pytest.mark.parametrize("spell", [as_qwen3_5, as_qwen3_6])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("edit", {"text": "", "path": "a\n"}),
        ("edit", {"force": True, "limit": None, "mode": 7, "path": "中文", "text": "007"}),
        ("edit", {"path": "ab", "text": '\n<a b="\\n">\n x </function>\n\n', "note": "None"}),
        ("edit", {"path": "ab", "text": "<tool_call>\n<function=now>", "limit": 1e-07}),
        ("edit", {"lines": ["\n</function>", "é"], "path": "ab", "text": "null", "mode": "null"}),
        ("edit_all", {"any name": 1, "b": -2}),
        ("now", {}),
        ("owner", {**OWNER, "price": 1.5}),
    ],
)
def test_a_call_is_admitted_as_either_template_writes_it(name, arguments, spell):
    values = "".join(f"<parameter={k}>\n{spell(v)}\n</parameter>\n" for k, v in arguments.items())
    text = f"\n\n<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"
    assert admits(ToolCalls(TOOLS, True, False), text)
    assert json.loads(read_back(text, TOOLS)["tool_calls"][0]["arguments"]) == arguments


@pytest.mark.parametrize(
    ("schema", "text"),
    [
        (STRING, "x</parameter>\n<parameter=b>"),
        (STRING, "x\n</function>"),
        (STRING, "</tool_call>"),
        (STRING, "<parameter=b>"),
        ({"type": "array"}, '["</parameter></function>"]'),
        ({"type": "object"}, '{"</parameter></function>": 1}'),
        ({**STRING, "minLength": 2}, "\n"),
        ({"anyOf": [STRING, {**INTEGER, "minimum": 20}]}, " 0x1_0\u3000"),
        ({"anyOf": [STRING, {"type": "array", "items": NULL}]}, "(1,)"),
        ({"anyOf": [STRING, {"const": False}]}, "True"),
        ({"anyOf": [{**STRING, "maxLength": 3}, NULL]}, "None"),
        ({"enum": ["1", 2]}, "1"),
    ],
)
def test_what_the_parser_would_misread_is_not_admitted(schema, text):
    taking(schema).check()
    assert not admits(taking(schema), call(a=text))


def test_a_parameter_is_written_once_and_a_required_one_always():
    assert not admits(taking(INTEGER), call())
    assert state_after(taking(INTEGER), call(a=1).partition("</function>")[0] + "<p") is None


def test_a_hundred_tools_with_open_parameters_are_within_the_limits():
    schemas = [record(**{f"{k}_of_{n}": STRING for k in "abcdefgh"}) for n in range(100)]
    tools = [tool(f"f{n}", {**s, "additionalProperties": INTEGER}) for n, s in enumerate(schemas)]
    assert admits(ToolCalls(tools, True, False), call("f99", a_of_99="x", a_of_9=1))


def test_a_tool_without_parameters_takes_none():
    for parameters in (None, {}, {"type": "object"}, record()):
        spec = ToolCalls([tool("f", parameters)], True, False)
        assert admits(spec, call())
        assert not admits(spec, call(a=1))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", True),
        ("Use <tool_call> or <function=h> in mid-line. 中文", True),
        (f"First:\n\n{call(a=1)}\n{call('g', any='thing')}\nDone.", True),
        (call(a=1).removeprefix("<tool_call>\n"), True),
        (call(a=1) + "<function=h>", True),
        (call(a="x"), False),
        (call("h"), False),
        ("So <tool_call>\u3000 <function=h>", False),
        ("So\n<function=h>", False),
        ("<function=h>", False),
        (call(a=1).removesuffix("</function>\n</tool_call>"), False),
    ],
)
def test_auto_leaves_prose_free_and_holds_calls_to_the_tools(text, expected):
    assert admits(ToolCalls(MIXED, False, True), text) == expected


@pytest.mark.parametrize("parallel", [False, True])
def test_every_walk_in_auto_has_only_valid_calls(parallel):
    spec = ToolCalls(MIXED, False, parallel)
    counts = [len(read_back(output, MIXED)["tool_calls"]) for output in outputs(spec, 60)]
    assert set(counts) >= {0, 1}
    assert parallel or max(counts) == 1
    assert admits(spec, f"{call(a=1)}\n{call(a=2)}") == parallel
