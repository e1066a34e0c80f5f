"""The real Claude Code, on /v1/messages, with the settings of docs/agents.md."""

from tests.agents.harness import KEY, WINDOW, Agent, check_cached, installed, opt_in, run
from tests.overlays.parser.parsing import call

pytestmark = opt_in

SETTINGS = {
    "ANTHROPIC_BASE_URL": "{url}",
    "ANTHROPIC_API_KEY": KEY,
    "ANTHROPIC_MODEL": "llm",
    "ANTHROPIC_DEFAULT_OPUS_MODEL": "llm",
    "ANTHROPIC_DEFAULT_SONNET_MODEL": "llm",
    "ANTHROPIC_DEFAULT_HAIKU_MODEL": "llm",
    "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(WINDOW),
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS": "1800000",
    "API_TIMEOUT_MS": "1800000",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
}


def claude(*arguments, files):
    program = installed("@anthropic-ai/claude-code@2.1.358", "claude")
    allowed = "--permission-mode", "default", "--allowedTools", "Read,Edit,Bash(tr:*)"
    return Agent([program, "--print", *arguments, *allowed], SETTINGS, files)


def test_it_finishes_a_task_from_the_cache(roots, tree, qwen_files, tmp_path):
    note = tmp_path / "home/project/note.txt"
    edit = call("Edit", file_path=str(note), old_string="teh", new_string="the")
    check = call("Bash", command="tr a-z A-Z < note.txt")
    replies = {
        "ON THE MAT": "It holds.\n</think>\n\nThe typo is mended.",
        "<parameter=old_string>": f"Now check.\n</think>\n\n{check}",
        "on teh mat": f"There it is.\n</think>\n\nMending it.\n\n{edit}",
        "Mend the typo": f"First look.\n</think>\n\n{call('Read', file_path=str(note))}",
    }
    agent = claude("Mend the typo.", files={"project/note.txt": "A cat on teh mat.\n"})
    template = "--chat-template", str(qwen_files / "qwen3_6.chat_template.jinja")
    session = run(agent, roots(tree, patched=True), tmp_path, replies, *template)
    assert (session.status, "The typo is mended." in session.output) == (0, True), session.output
    assert note.read_text() == "A cat on the mat.\n"
    turns = [exchange for exchange in session.exchanges if exchange.request]
    assert [turn.status for turn in turns] == [200] * 4
    check_cached(turns)
