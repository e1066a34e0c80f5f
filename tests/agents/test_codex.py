"""The real Codex, on /v1/responses, with the settings of docs/agents.md."""

import pytest

from tests.agents.harness import KEY, WINDOW, Agent, check_cached, installed, opt_in, run
from tests.overlays.parser.parsing import call

pytestmark = opt_in

CONFIG = f"""\
model_provider = "vllm"
model_context_window = {WINDOW}
model_reasoning_effort = "high"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.vllm]
name = "vLLM"
base_url = "{{url}}/v1"
env_key = "VLLM_API_KEY"
stream_idle_timeout_ms = 1800000
"""
PATCH = """\
*** Begin Patch
*** Update File: note.txt
@@
-A cat on teh mat.
+A cat on the mat.
*** End Patch"""
# Codex offers a custom tool, and a search for tools, only to a model that it knows by name.
EDITS = {
    "llm": [call("exec_command", cmd="sed -i s/teh/the/ note.txt")],
    "gpt-5.5": [call("apply_patch", input=PATCH), call("tool_search", query="get_goal", limit=1)],
}


def codex(roots, tree, folder, replies, model, *flags, config=CONFIG, **options):
    program = installed("@openai/codex@0.177.4", "codex")
    how = "--skip-git-repo-check", "--sandbox", "workspace-write", "--model", model
    agent = Agent(
        [program, "exec", *how, "Mend the typo."],
        {"VLLM_API_KEY": KEY},
        {".codex/config.toml": config, "project/note.txt": "A cat on teh mat.\n"},
    )
    names = "--served-model-name", "llm", model
    return run(agent, roots(tree, patched=True), folder, replies, *names, *flags, **options)


@pytest.mark.parametrize("model", EDITS)
def test_it_finishes_a_task_from_the_cache(roots, tree, qwen_files, tmp_path, model):
    check = call("exec_command", cmd="tr a-z A-Z < note.txt") + "\n" + call("goals.get_goal")
    replies = {
        "ON THE MAT": "It holds.\n</think>\n\nThe typo is mended.",
        "There it is.": f"Now check.\n</think>\n\n{check}",
        "on teh mat": "There it is.\n</think>\n\nMending it.\n\n" + "\n".join(EDITS[model]),
        "Mend the typo": f"First look.\n</think>\n\n{call('exec_command', cmd='cat note.txt')}",
    }
    template = "--chat-template", str(qwen_files / "qwen3_8_v2.chat_template.jinja")
    session = codex(roots, tree, tmp_path, replies, model, *template)
    assert (session.status, "The typo is mended." in session.output) == (0, True), session.output
    assert (session.project / "note.txt").read_text() == "A cat on the mat.\n"
    assert [turn.status for turn in session.exchanges] == [200] * 4
    items = session.exchanges[-1].request["input"]
    assert '"goal":null' in items[-1]["output"]  # The namespaced tool ran.
    assert any(item.get("tools") for item in items) == (model != "llm")
    check_cached(session.exchanges)


def test_it_compacts_its_history_and_goes_on(roots, tree, tmp_path):
    replies = {
        "I have read the note.": "So.\n</think>\n\nAll done.",
        "COMPACTION": "In short.\n</think>\n\nI have read the note.",
        "Mend the typo": f"First look.\n</think>\n\n{call('exec_command', cmd='cat note.txt')}",
    }
    config = f"model_auto_compact_token_limit = 30000\n{CONFIG}"
    session = codex(roots, tree, tmp_path, replies, "llm", config=config)
    assert (session.status, "All done." in session.output) == (0, True), session.output


def test_it_understands_that_a_prompt_is_too_long(roots, tree, tmp_path):
    session = codex(roots, tree, tmp_path, {}, "llm", window=8192)
    assert "ran out of room in the model's context window" in session.output
