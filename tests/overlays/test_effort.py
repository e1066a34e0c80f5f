"""Levels of reasoning effort, and past thinking, as they reach a chat template."""

import pytest

from tests.overlays.conversations import chat_server, user
from tests.servers import PARSERS, started
from tests.support import write

# Like Qwen3.8's, it takes three levels and raises on any other, null included.
PICKY = """\
{%- set level = reasoning_effort | default("xhigh") -%}
{%- if enable_thinking is not false and level not in ("low", "medium", "xhigh") -%}
  {{- raise_exception("There is no such effort.") -}}
{%- endif -%}
{{- "[off]" if enable_thinking is false else "[" ~ level ~ "]" -}}
"""
NEAREST = {"none": "off", "minimal": "low", "low": "low", "medium": "medium"}
NEAREST |= dict.fromkeys(("high", "xhigh", "max", None), "xhigh")
QWEN3_8 = ["qwen3_8", "qwen3_8_v2"]


@pytest.fixture
def server(servers, roots, tree):
    return chat_server(servers, roots(tree, patched=True))


def prompt_of(server, messages=None, **fields):
    body = {"model": "llm", "messages": messages or [user("?")], **fields}
    response = server.http.post("/tokenize", json=body)
    assert response.status_code == 200, response.text
    tokens = {"model": "llm", "tokens": response.json()["tokens"]}
    return server.http.post("/detokenize", json=tokens).json()["prompt"]


@pytest.mark.parametrize(("asked", "level"), NEAREST.items())
def test_the_template_gets_the_nearest_level_that_it_takes(server, asked, level):
    assert prompt_of(server, chat_template=PICKY, reasoning_effort=asked) == f"[{level}]"


def test_a_template_that_takes_any_level_gets_the_one_asked_for(server):
    template = "[{{ reasoning_effort }}]"
    assert prompt_of(server, chat_template=template, reasoning_effort="high") == "[high]"


def test_the_templates_own_value_wins_and_is_not_fitted(server):
    fields = {"chat_template": PICKY, "reasoning_effort": "low"}
    own = {"reasoning_effort": "medium"}
    assert prompt_of(server, chat_template_kwargs=own, **fields) == "[medium]"
    refused = server.chat("?", chat_template_kwargs={"reasoning_effort": "high"}, **fields)
    assert (refused.status_code, "no such effort" in refused.text) == (400, True)


@pytest.mark.parametrize("name", QWEN3_8)
def test_qwen3_8s_own_template_takes_every_level(server, qwen_files, name):
    template = (qwen_files / f"{name}.chat_template.jinja").read_text()
    for asked, level in NEAREST.items():
        prompt = prompt_of(server, chat_template=template, reasoning_effort=asked)
        said = [one for one in ("low", "xhigh") if f"Reasoning effort is set to {one}" in prompt]
        assert said == ([] if level in ("off", "medium") else [level]), asked


@pytest.mark.parametrize(("name", "kept"), [("qwen3_6", False), *((n, True) for n in QWEN3_8)])
def test_past_thinking_is_kept_as_the_template_has_it_by_default(server, qwen_files, name, kept):
    template = (qwen_files / f"{name}.chat_template.jinja").read_text()
    earlier = {"role": "assistant", "content": "Yes.", "reasoning": "Pondered."}
    messages = [user("?"), earlier, user("And?")]
    assert ("Pondered." in prompt_of(server, messages, chat_template=template)) == kept
    other = {"chat_template_kwargs": {"preserve_thinking": not kept}}
    assert ("Pondered." in prompt_of(server, messages, chat_template=template, **other)) != kept


def check_levels(root, folder, default):
    """By the scripted answer, since a later release's /tokenize doesn't pass through our layer."""
    flags = ["--chat-template", str(write(folder / "picky.jinja", PICKY))]
    if default:
        flags += ["--default-chat-template-kwargs", f'{{"reasoning_effort": "{default}"}}']
    replies = {f"[{level}]": f"{level}." for level in NEAREST.values()}
    with started(folder, root, *PARSERS, *flags, replies=replies) as server:
        for asked, level in {**NEAREST, None: default or "xhigh"}.items():
            [choice] = server.answer("?", reasoning_effort=asked)["choices"]
            assert choice["message"]["content"] == f"{level}.", asked


@pytest.mark.thorough
def test_a_requests_level_wins_over_the_servers(roots, tmp_path):
    check_levels(roots(patched=True), tmp_path, "medium")
