"""The real opencode, on the chat route."""

import json

from tests.agents.harness import KEY, WINDOW, Agent, check_cached, installed, opt_in, run
from tests.overlays.parser.parsing import call

pytestmark = opt_in

CONFIG = {
    "model": "vllm/llm",
    "provider": {
        "vllm": {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": "{url}/v1", "apiKey": KEY, "chunkTimeout": 1_800_000},
            "models": {
                "llm": {
                    "reasoning": True,
                    "interleaved": {"field": "reasoning_content"},
                    "limit": {"context": WINDOW, "output": 32000},
                }
            },
        }
    },
    "autoupdate": False,
    "share": "disabled",
}


def test_it_finishes_a_task_from_the_cache(roots, tree, qwen_files, tmp_path):
    note = tmp_path / "home/project/note.txt"
    edit = call("edit", filePath=str(note), oldString="teh", newString="the")
    check = call("bash", command="tr a-z A-Z < note.txt", description="Check")
    replies = {
        "ON THE MAT": "It holds.\n</think>\n\nThe typo is mended.",
        "<parameter=oldString>": f"Now check.\n</think>\n\n{check}",
        "on teh mat": f"There it is.\n</think>\n\nMending it.\n\n{edit}",
        "Mend the typo": f"First look.\n</think>\n\n{call('read', filePath=str(note))}",
    }
    agent = Agent(
        [installed("opencode-ai@1.19.5", "opencode"), "run", "--title", "Typo", "Mend the typo."],
        {"OPENCODE_DISABLE_MODELS_FETCH": "1", "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1"},
        {"project/opencode.json": json.dumps(CONFIG), "project/note.txt": "A cat on teh mat.\n"},
    )
    template = "--chat-template", str(qwen_files / "qwen3_6.chat_template.jinja")
    session = run(agent, roots(tree, patched=True), tmp_path, replies, *template)
    assert (session.status, "The typo is mended." in session.output) == (0, True), session.output
    assert note.read_text() == "A cat on the mat.\n"
    assert [turn.status for turn in session.exchanges] == [200] * 4
    check_cached(session.exchanges)
