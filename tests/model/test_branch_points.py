"""With Qwen's own templates, a conversation's next request skips what the two have in common."""

import itertools

import pytest
import transformers

from patcher.rehearsal.tiny_model import write_tiny_model

SYSTEM = {"role": "system", "content": "You are careful. " * 6}
TEMPLATES = ("qwen3_5_think", "qwen3_5_nothink", "qwen3_6")


def in_common(first, second):
    return len(list(itertools.takewhile(bool, map(int.__eq__, first, second))))


def user(text):
    return {"role": "user", "content": text * 10}


def assistant(text, **more):
    return {"role": "assistant", "reasoning_content": "Let me see. " * 4, "content": text, **more}


def tool_round(number):
    call = {"function": {"name": "look", "arguments": {"at": number}}}
    return [assistant("", tool_calls=[call]), {"role": "tool", "content": f"Seen {number}. " * 3}]


@pytest.fixture
def converse(start, qwen_files, tmp_path):
    write_tiny_model(tmp_path)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_file=str(tmp_path / "tokenizer.json")
    )
    environment = {"PATCHER_SAVED_STATES": "6"}
    trial = start("dense", enable_prefix_caching=True, max_model_len=2048, environment=environment)
    earlier = [[]]

    def ask(messages, template, **options):
        """The tokens that some earlier prompt had in common with this, and those skipped."""
        text = tokenizer.apply_chat_template(
            messages,
            chat_template=(qwen_files / f"{template}.chat_template.jinja").read_text(),
            add_generation_prompt=True,
            tokenize=False,
            **options,
        )
        tokens = tokenizer.encode(text)
        shared = max(in_common(tokens, other) for other in earlier)
        earlier.append(tokens)
        [skipped] = trial.run({"prompt": tokens, "max_tokens": 20})["cached"]
        # A block, and the turn's header, are all that may be lost.
        assert shared - 16 - 20 < skipped <= shared
        return skipped

    return ask


@pytest.mark.parametrize("template", TEMPLATES)
def test_an_agents_requests_skip_their_history(converse, template):
    messages = [SYSTEM, user("Why? ")]
    assert converse(messages, template) == 0
    assert converse([SYSTEM, user("Who? ")], template) > 90
    for number in range(4):  # More requests than the state cache has room for.
        messages += tool_round(number)
        in_the_loop = converse(messages, template)
    # The template now drops the loop's reasoning, so the prompt parts at the first question.
    after = converse([*messages, assistant("Because."), user("And? ")], template)
    assert 150 < after < in_the_loop / 3


def test_preserve_thinking_keeps_the_loop_cached(converse):
    messages = [SYSTEM, user("Why? "), *tool_round(1), *tool_round(2)]
    converse(messages, "qwen3_6", preserve_thinking=True)
    messages += [assistant("Because."), user("And? ")]
    assert converse(messages, "qwen3_6", preserve_thinking=True) > 450
