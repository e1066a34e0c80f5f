"""Links lead somewhere, and what is generated is up to date."""

import re

import click
import pytest

from docs.tools import commands
from tests.manual.pages import PAGES, read
from tests.support import REPOSITORY


@pytest.mark.parametrize("name", PAGES)
def test_links_and_their_anchors_exist(name):
    page = PAGES[name]
    for link in page.links:
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = (page.path.parent / path).resolve() if path else page.path
            assert target.exists(), link
            assert not anchor or anchor in read(target).anchors, link


def test_the_readme_leads_to_every_page():
    linked = {link.partition("#")[0] for link in PAGES["README.md"].links}
    assert {f"docs/{name}" for name in PAGES if name != "README.md"} <= linked


def test_the_architecture_names_the_folders_that_there_are():
    named = {code for code in PAGES["architecture.md"].code if re.fullmatch(r"patcher/\w+/", code)}
    packages = REPOSITORY.glob("patcher/*/__init__.py")
    assert named - {"patcher/data/"} == {f"patcher/{path.parent.name}/" for path in packages}


def test_the_reference_of_commands_is_up_to_date():
    written = PAGES["commands.md"].path.read_text(encoding="utf-8")
    assert written == commands.page(), "Run `make manual`."


def test_every_command_and_option_has_help():
    for context in commands.every_command():
        command = context.command
        assert not command.get_short_help_str(60).endswith("..."), "`patcher --help` would cut it"
        options = [one for one in command.params if isinstance(one, click.Option)]
        assert [one.opts for one in options if not (one.help or one.hidden)] == []
