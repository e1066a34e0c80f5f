"""Follow the pages as a reader would: save their files, type their commands, compare the output."""

import html
import re
import shutil

import pytest

from docs.tools import picture
from patcher.rehearsal.tiny_model import write_tiny_model
from tests.image import making
from tests.manual.pages import BLOCKS
from tests.manual.terminal import Terminal, fits
from tests.support import REPOSITORY, write

# A walk is a page's `console` blocks, or one section's. These others have tests of their own.
ELSEWHERE = {"extending.md": "tests/test_packaging.py"}


def patched_sandbox(home, roots):
    shutil.copytree(roots(patched=True), home / "sandbox", symlinks=True)


def base_image(home, roots):
    making.layout(home / "base", making.layer_of(roots()))
    template = REPOSITORY / "patcher/rehearsal/chat_template.jinja"
    write(home / "chat.jinja", template.read_bytes())


def sandbox_and_model(home, roots):
    patched_sandbox(home, roots)
    write_tiny_model(home / "model")


# What a reader has at hand when the walk begins.
GIVEN = {
    "first-run.md": None,
    "first-run.md#serve-it-without-the-card": patched_sandbox,
    "patching.md": patched_sandbox,
    "launch.md": patched_sandbox,
    "images.md": base_image,
    "sweep.md": sandbox_and_model,
    "score.md": None,
    "migrating.md": None,
}


def walk_of(block):
    section = f"{block.page}#{block.section}"
    return section if section in GIVEN else block.page


@pytest.fixture
def walk(roots, tmp_path):
    """Returns what each command printed."""

    def follow(name):
        with Terminal(tmp_path) as terminal:
            if GIVEN[name]:
                GIVEN[name](terminal.home, roots)
            return terminal.follow(block for block in BLOCKS if walk_of(block) == name)

    return follow


def test_every_console_block_is_run():
    walks = {walk_of(block) for block in BLOCKS if block.language == "console"}
    assert walks == {*GIVEN, *ELSEWHERE}
    for page, test in ELSEWHERE.items():
        assert page in (REPOSITORY / test).read_text()


def test_the_first_run_and_its_picture(walk):
    def words(svg):  # Without the counts, which every new file of an overlay changes.
        texts = "".join(re.findall(r"<text .*?>(.*?)</text>", svg, re.DOTALL))
        return re.sub(r"[\s\d]+", " ", html.unescape(texts))

    output = walk("first-run.md")["patcher apply --root sandbox"]
    drawn = (REPOSITORY / "docs/apply.svg").read_text(encoding="utf-8")
    assert words(drawn).replace(" ", "") == words(picture.draw(output)).replace(" ", ""), (
        "Run `make manual`."
    )


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=() if name in ("patching.md", "score.md") else pytest.mark.thorough
        )
        for name in GIVEN
        if name != "first-run.md"
    ],
)
def test_a_walk(walk, name):
    walk(name)


@pytest.mark.parametrize(
    ("shown", "printed", "wanted"),
    [
        ("a\n...\nd ... f\n", "a\nb\nc\nd e f\n", True),
        ("a\n", "a\nb\n", False),
        ("a ... c\n", "a b\nc\n", False),
        ("", "a\n", False),
    ],
)
def test_only_dots_stand_for_other_text(shown, printed, wanted):
    assert fits(shown, printed) == wanted
