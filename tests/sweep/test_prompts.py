import json
from pathlib import Path

import pyarrow.parquet
import pytest

from patcher.errors import BadInput
from patcher.sweep.plan import Workload
from patcher.sweep.prompts import select
from tests.sweep.plans import PNG

TEXTS = [f"Question {number}" for number in range(30)]


def chosen(name, content=None, **workload):
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return select(Path(name), Workload(**{"count": 5} | workload), print)


def lines(rows):
    return "\n".join(map(json.dumps, rows))


def test_the_subset_depends_on_the_seed_and_not_on_the_files_form():
    expected = chosen("a.txt", "\n".join(TEXTS))
    assert len(expected.measured) == 5
    assert chosen("a.txt", seed=1) != expected
    assert chosen("b.txt", "\r\n\r\n".join(TEXTS[::-1] * 2).encode("utf-16")) == expected
    assert chosen("c.JSONL", "\ufeff" + lines({"Question": text} for text in TEXTS)) == expected
    pyarrow.parquet.write_table(pyarrow.table({"Prompt": TEXTS}), "d.parquet")
    assert chosen("d.parquet") == expected


@pytest.mark.parametrize(
    "content",
    [
        json.dumps([{"prompt": text} for text in TEXTS], indent=2),
        json.dumps(TEXTS, indent=2),
        json.dumps({"version": 1, "data": [{"question": text} for text in TEXTS]}, indent=1),
        "\n".join(json.dumps({"text": text}, indent=2) for text in TEXTS),
        lines({"question_id": 1, "turns": [text, "And then?"]} for text in TEXTS),
        lines({"instruction": text, "input": "", "system": None, "history": []} for text in TEXTS),
    ],
    ids=["array", "texts", "under a key", "as jq prints", "MT-bench", "empty cells"],
)
def test_json_however_it_is_laid_out(content):
    assert chosen("a.json", content) == chosen("b", content) == chosen("a.txt", "\n".join(TEXTS))


def said(*texts):
    roles = ["system", "user", "assistant", "user"]
    return [
        {"role": role, "content": text} for role, text in zip(roles, texts, strict=False) if text
    ]


SHAREGPT = [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]


@pytest.mark.parametrize(
    ("row", "messages"),
    [
        ({"instruction": "Do", "input": "o", "system": "S", "output": "A"}, said("S", "Do\n\no")),
        ({"instruction": "Add", "input": 0}, said("", "Add\n\n0")),
        ({"instruction": "", "input": "Q"}, said("", "Q")),
        ({"instruction": "Do", "context": "this"}, said("", "Do\n\nthis")),
        ({"prompt": "Do this", "instruction": "Do", "input": "this"}, said("", "Do this")),
        ({"query": "R", "history": [["Q", "A"]], "system": "S"}, said("S", "Q", "A", "R")),
        ({"question": "Q", "system_prompt": "S"}, said("S", "Q")),
        ({"conversations": SHAREGPT, "system": "S"}, said("S", "Q")),
        ({"messages": said("S", "Q"), "system": "Another"}, said("S", "Q")),
        ({"messages": json.dumps(said("S", "Q"))}, said("S", "Q")),
        ({"custom_id": "1", "body": {"messages": said("S", "Q")}}, said("S", "Q")),
        (said("S", "Q"), said("S", "Q")),
    ],
)
def test_the_forms_of_data_sets(row, messages):
    assert [prompt.messages for prompt in chosen("a.jsonl", lines([row])).measured] == [messages]


def test_rows_that_differ_only_in_their_input_are_different_prompts():
    rows = ({"instruction": "Translate.", "input": text} for text in TEXTS)
    assert len(chosen("a.jsonl", lines(rows)).measured) == 5


def test_tools_as_text_and_without_their_wrapper():
    [prompt] = chosen("a.jsonl", lines([{"prompt": "Q", "tools": '[{"name": "f"}]'}])).measured
    assert prompt.tools == [{"type": "function", "function": {"name": "f"}}]


def test_keys_that_are_not_sent_are_named(capsys):
    chosen("a.jsonl", lines([{"question": "Q", "context": "C", "choices": ["a"], "hint": ""}]))
    assert capsys.readouterr().out == "a.jsonl: these keys are not sent: choices\n"


@pytest.mark.parametrize("count", [5, 30])
def test_warm_up_shares_no_prefix_with_what_is_measured(count):
    system = {"role": "system", "content": "A long preamble. " * 50}
    rows = ({"messages": [system, {"role": "user", "content": t}], "tools": [{}]} for t in TEXTS)
    found = chosen("a.jsonl", lines(rows), count=count, warmup=3)
    assert len(found.warmup) == 3
    for warm in found.warmup:
        assert warm.tools is None  # A template puts them before any message.
        for prompt in found.measured:
            assert warm.messages[0]["content"][:2] != prompt.messages[0]["content"][:2]


def test_parquet_as_data_sets_are_published():
    chat = [{"role": "user", "content": "What is it?"}, {"role": "assistant", "content": "A dot."}]
    image = {"bytes": PNG, "path": None}
    table = pyarrow.table({"messages": [chat], "image": [image], "family": ["vision"]})
    pyarrow.parquet.write_table(table, "a.parquet")
    found = chosen("a.parquet")
    [prompt] = found.measured
    [[picture, words]] = [message["content"] for message in prompt.messages]
    assert picture["image_url"]["url"].startswith("data:image/png;base64,iVBOR")
    assert (words["text"], prompt.family) == ("What is it?", "vision")
    assert not any(warm.has_images for warm in found.warmup)
    assert not chosen("a.parquet", images=False).measured[0].has_images


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n \n", "found none"),
        ("a.txt", b"PAR1\0\0", "binary data"),
        ("a.parquet", "text", "not readable as Parquet"),
        ("a.jsonl", '{"prompt": "a"}\n{"answer": "b"}', "a.jsonl:2: expected text in one of"),
        ("a.jsonl", '{"prompt": 7}', "a.jsonl:1: expected a text, or a list of messages"),
        ("a.jsonl", '{"prompt": "a", "image": "gone.png"}', "the image can't be read"),
        ("a.jsonl", '{"prompt": "a", "image": "a.jsonl"}', "expected an image"),
        ("a.json", '[\n{"prompt": "a"},\n]', "a.json:1: not JSON: .* line [23]"),
        ("a.json", '[{"prompt": "a"}, 7]', "a.json:1: item 2: expected an object or a text"),
        ("a.jsonl", '{"prompt": "a", "history": ["b"]}', "`history`: expected messages"),
        ("a.jsonl", '{"prompt": "a", "tools": "b"}', "`tools`: expected a list"),
        ("a.jsonl", '{"prompt": ' + "[" * 99 + "]" * 99 + "}", "nested deeper"),
        ("a.csv", "id,prompt\n1,Hello", "not a table"),
    ],
)
def test_bad_prompts_are_refused_with_their_place(name, content, message):
    with pytest.raises(BadInput, match=message):
        chosen(name, content)
