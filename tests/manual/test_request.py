"""The files and names in docs/request.md are those that the code has."""

import ast
import re

from tests.manual.pages import PAGES
from tests.support import VLLM

PAGE = PAGES["request.md"]
TEXT = PAGE.path.read_text(encoding="utf-8")
_HOOKS = "## How the vendor's code reaches ours"
_OUR_FILE, _TREES_FILE = r"\[.*?\]\((\S+)\)", r"`vllm/(\S+)`"


def rows(text, file_pattern):
    """Each name in a table's first column, with the file in its second."""
    found = re.findall(rf"(?m)^\| (`[^|]+`) \| {file_pattern} \|", text)
    assert found
    return [(name, file) for names, file in found for name in re.findall(r"`(.+?)`", names)]


def defines(file, dotted_name):
    node = ast.parse(file.read_bytes())
    for name in dotted_name.split("."):
        node = next((child for child in node.body if getattr(child, "name", "") == name), None)
        if node is None:
            return False
    return True


def test_our_files_exist_and_define_what_the_page_says():
    named = [(name, PAGE.path.parent / file) for name, file in rows(TEXT, _OUR_FILE)]
    made_up = ("Parser.nothing", dict(named)["Parser"])
    assert [row for row in [*named, made_up] if not defines(row[1], row[0])] == [made_up]


def test_the_trees_files_exist_and_have_those_hooks_and_definitions(roots):
    vllm = roots(patched=True) / VLLM
    paths = [code.removeprefix("vllm/") for code in PAGE.code if re.fullmatch(r"vllm/.*\.py", code)]
    assert [path for path in paths if not (vllm / path).is_file()] == []

    hooks, _, steps = TEXT.partition(_HOOKS)[2].partition("\n## ")
    for name, file in rows(hooks, _TREES_FILE):
        assert re.search(rf"from vllm\._overlays\.\S+ import {name}\b", (vllm / file).read_text())
    for name, file in rows(steps, _TREES_FILE):
        assert defines(vllm / file, name), name
