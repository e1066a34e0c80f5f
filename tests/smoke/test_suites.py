"""A user's own suite."""

import pytest

from patcher.errors import BadInput
from patcher.smoke.capabilities import script_for
from patcher.smoke.loading import load_suite
from tests.smoke.smoking import outcomes, smoke
from tests.support import REPOSITORY, patcher, write

SUITE = """\
format = 1
defaults.max_tokens = 64
hints.chat_template_kwargs.enable_thinking = false

[[check]]
name = "mine"
[[check.step]]
ask = '''
Grüß dich.
What is the capital of France? Answer in one sentence.'''
expect.matches = 'Paris\\.$'
"""


def one_check(*steps, more=""):
    return f"format = 1\n[[check]]\nname = 'mine'\n{more}\nstep = [{', '.join(steps)}]"


def test_it_is_run(tmp_path):
    path = write(tmp_path / "suite.toml", SUITE)
    assert outcomes(smoke("--suite", path, "--skip", "log-*")) == {"mine": "passed"}
    write(path, SUITE.replace("Paris", "Lyon"))
    assert outcomes(smoke("--suite", path, "--skip", "log-*", status=1)) == {"mine": "failed"}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_it_reads_the_same_as_windows_saves_it(tmp_path, encoding):
    plain = write(tmp_path / "plain.toml", SUITE)
    saved = write(tmp_path / "saved.toml", SUITE.replace("\n", "\r\n").encode(encoding))
    assert load_suite(str(saved)) == load_suite(str(plain))


def test_it_extends_a_file_beside_it(tmp_path):
    write(tmp_path / "base.toml", "extends = 'default'\n" + SUITE)
    suite = load_suite(str(write(tmp_path / "top.toml", "format = 1\nextends = 'base.toml'")))
    assert (suite.checks[0].name, suite.checks[-1].name) == ("health", "mine")
    assert suite.defaults == {"temperature": 0, "max_tokens": 64}


def test_the_manual_has_a_valid_example_and_every_check(tmp_path):
    manual = (REPOSITORY / "docs/smoke.md").read_text()
    example = manual.partition("```toml\n")[2].partition("```")[0]
    assert script_for(load_suite(str(write(tmp_path / "example.toml", example))).checks)
    assert [c.name for c in load_suite("patched").checks if f"`{c.name}`" not in manual] == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("format = ", "not TOML"),
        ("", "`format`"),
        ("format = 2", "format: Invalid enum value 2"),
        ("format = 1", "no [[check]]"),
        ("format = 1\ncheck = [1]", "check[0]: Expected `object`"),
        ("format = 1\nextends = 'suite.toml'", "leads back"),
        ("format = 1\nextends = 'gone.toml'", "`extends`"),
        (SUITE.replace("matches", "Matchs"), "Did you mean `matches`?"),
        (SUITE.replace("mine", "log-mine"), "kept for"),
        (SUITE.replace("mine", "mine, all mine"), "without commas"),
        (SUITE + SUITE[SUITE.index("[[") :], "2 checks have"),
        (one_check("{ask = 1}"), "check[0].step[0].ask (in 'mine'): Expected `str"),
        (one_check("{}"), "needs one of"),
        (one_check("{ask = 'a', prompt = 'b'}"), "needs one of"),
        (one_check("{ask = 'a', expect.matches = '('}"), "not a regular expression"),
        (one_check("{ask = 'a', request.day = 2024-01-02}"), "check[0].step[0].request.day"),
        (one_check("{ask = 'a', request.top_p = nan}"), "JSON has no value"),
        (one_check("{ask = 'a', request.messages = 'b'}"), "`request.messages`"),
        (one_check("{ask = 'a', request.n = 'two'}"), "`request.n`"),
        (one_check("{ask = 'a', expect = {status = 400, finish = 'stop'}}"), "only the body"),
        (one_check("{get = '/health', expect.finish = 'stop'}"), "only the status"),
        (one_check("{body = '{}', request.n = 2}"), "`request` has no effect"),
        (one_check("{ask = 'a', drop = 1, expect.contains = 'b'}"), "`expect` has no effect"),
        (one_check("{ask = 'a', each = ['b']}"), "needs {{word}}"),
        (one_check("{ask = '{{filler}}'}"), "`filler`"),
        (one_check("{tool_result = 'a'}"), "need a step before"),
        (one_check("{prompt = 'a'}", "{ask = 'b', follows = true}"), "can't go on"),
        (one_check("{request.messages = [], say = 'a'}"), "needs a `when`"),
        (one_check("{ask = 'a'}", more="tools = ['saw']"), "no [tool.saw]"),
    ],
)
def test_a_mistake_is_reported_with_its_place(tmp_path, text, message):
    path = write(tmp_path / "suite.toml", text)
    error = patcher("smoke", "--rehearse", "--root", tmp_path, "--suite", path, status=2).stderr
    assert f"{path}: " in error
    assert message in error


def test_a_script_puts_later_turns_and_longer_cues_first(tmp_path):
    text = one_check(
        "{ask = 'Hello', say = 'a'}",
        "{ask = 'Hello there', say = 'b'}",
        "{ask = 'Why', follows = true, say = 'c'}",
    )
    script = script_for(load_suite(str(write(tmp_path / "suite.toml", text))).checks)
    assert [reply.say for reply in script if len(reply.say) == 1] == ["c", "b", "a"]


def test_a_script_cannot_say_two_things_to_one_prompt(tmp_path):
    text = one_check("{ask = 'Hello', say = 'a'}", "{ask = 'Hello', say = 'b'}")
    with pytest.raises(BadInput, match="different things"):
        script_for(load_suite(str(write(tmp_path / "suite.toml", text))).checks)
