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
    return Agent(
        [program, "--print", *arguments, *allowed, "--disallowedTools", "WebSearch"],
        SETTINGS,
        files,
    )


def test_it_finishes_a_task_from_the_cache(roots, tree, qwen_files, tmp_path):
    note = tmp_path / "home/project/note.txt"
    edit = call("Edit", file_path=str(note), old_string="teh", new_string="the")
    check = call("Bash", command="tr a-z A-Z < note.txt")
    replies = {
        "ON THE MAT": "It holds.\n</think>\n\nThe typo is mended.",
        "<parameter=old_string>": f"Now check.\n</think>\n\n{check}",
        "on teh mat": f"There it is.\n</think>\n\nMending it.\n\n{edit}",
        "<parameter=query>": f"First look.\n</think>\n\n{call('Read', file_path=str(note))}",
        "Mend the typo": f"More tools.\n</think>\n\n{call('ToolSearch', query='select:WebFetch')}",
    }
    agent = claude("Mend the typo.", files={"project/note.txt": "A cat on teh mat.\n"})
    template = "--chat-template", str(qwen_files / "qwen3_6.chat_template.jinja")
    session = run(agent, roots(tree, patched=True), tmp_path, replies, *template)
    assert (session.status, "The typo is mended." in session.output) == (0, True), session.output
    assert note.read_text() == "A cat on the mat.\n"
    turns = [exchange for exchange in session.exchanges if exchange.request]
    assert [turn.status for turn in turns] == [200] * 5
    assert "WebFetch" in {t["name"] for t in turns[1].request["tools"] if t.get("defer_loading")}
    check_cached(turns)


def test_it_compacts_a_history_that_is_too_long(roots, tree, tmp_path):
    """It believes in a larger window than the server has."""
    pages = {f"project/{n}.txt": f"Page-{n}\n" + "Some more words.\n" * 250 for n in range(9)}

    def reading(number):
        page = tmp_path / f"home/project/{number}.txt"
        return f"On.\n</think>\n\n{call('Read', file_path=str(page))}"

    replies = {
        "Enough-was-read": "So.\n</think>\n\nAll is read.",
        "<summary>": "In short.\n</think>\n\n<summary>Enough-was-read</summary>",
        **{f"Page-{n - 1}": reading(n) for n in range(8, 0, -1)},
        "Read the pages": reading(0),
    }
    agent = claude("Read the pages.", "--tools", "Read", files=pages)
    session = run(agent, roots(tree, patched=True), tmp_path, replies, window=32_768)
    assert any("prompt is too long" in exchange.response for exchange in session.exchanges)
    assert (session.status, "All is read." in session.output) == (0, True), session.output
