"""System messages leave the start of a prompt alone, so that the prefix cache keeps hitting."""

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment

from overlays.api.chat_api.payload.history import for_template
from overlays.api.chat_api.payload.system_messages import without_billing_header
from tests.overlays.conversations import after_a_call, chat_server, system, user

BILLING = "x-anthropic-billing-header: cc_version=2.1.358.b9d; cc_entrypoint=cli; cch=00a1;"
ANSWER = {"role": "assistant", "content": "Done."}
TAGGED = "<system>\nB\n</system>"
ALTERNATING = """{% for m in messages if not (m is sameas messages[0] and m.role == 'system') %}
{{ m.content if m.role == ('user' if loop.index is odd else 'assistant') else fail() }}
{% endfor %}"""


class Tokenizer:
    def apply_chat_template(self, messages, chat_template, **_):
        template = ImmutableSandboxedEnvironment().from_string(chat_template)
        return template.render(messages=messages)


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("content", "left"),
    [
        (f"{BILLING}\nkey=value; A", ["key=value; A"]),
        (f"{BILLING}A", ["A"]),
        ([text(BILLING), text("A")], [[text("A")]]),
        ([text(BILLING)], []),
        (f"A {BILLING}", [f"A {BILLING}"]),
    ],
)
def test_only_the_billing_header_is_dropped(content, left):
    assert without_billing_header([system(content), user("?")]) == [*map(system, left), user("?")]


@pytest.mark.parametrize("name", ["qwen3_5_think", "qwen3_6", "qwen3_8"])
def test_a_late_message_only_adds_to_qwens_prompt(qwen_files, name):
    template = (qwen_files / f"{name}.chat_template.jinja").read_text()

    def prompt(*messages):
        fitted = for_template(list(messages), Tokenizer(), template)
        return Tokenizer().apply_chat_template(fitted, template)

    question, *step = after_a_call({"city": "x"}, reasoning_content="Kept.")
    loop = system("A"), question, *step
    for earlier, added in [
        (loop[:2], [system("B")]),
        (loop, [*step, system("B")]),
        (loop, [step[0], system("B", "developer"), step[1]]),
    ]:
        assert prompt(*earlier, *added).startswith(prompt(*earlier))
        assert TAGGED in prompt(*earlier, *added)


@pytest.mark.parametrize(
    ("sent", "fitted"),
    [
        ([user("?"), system("B")], [user(f"?\n\n{TAGGED}")]),
        ([user([text("?")]), system("B")], [user([text("?"), text(TAGGED)])]),
        ([user("?"), ANSWER, system("B"), user("!")], [user("?"), ANSWER, user(f"{TAGGED}\n\n!")]),
        ([user("?"), ANSWER, system("B")], [user("?"), ANSWER, user(TAGGED)]),
        ([user("?"), system("")], [user("?")]),
    ],
)
def test_turns_still_alternate_where_the_template_wants_that(sent, fitted):
    assert for_template(sent, Tokenizer(), ALTERNATING) == fitted


def test_the_chat_routes_cache_outlives_both(servers, roots, tree):
    server = chat_server(servers, roots(tree, patched=True))

    def usage(number, *more):
        rules = system(f"{BILLING.replace('358', number)}\n{'Rules of the chat. ' * 20}")
        return server.answer([rules, user("?"), *more], max_tokens=1)["usage"]

    before, after = usage("1"), usage("2", ANSWER, system("B"), user("!"))
    assert after["prompt_tokens_details"]["cached_tokens"] > before["prompt_tokens"] - 32
