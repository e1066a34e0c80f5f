"""The reference of commands and options, from the click commands themselves."""

import inspect
import re
import textwrap
from collections.abc import Iterator

import click

from patcher.cli import main

_OPENING = """\
# Commands

<!-- `make manual` writes this page from the help texts in patcher/cli/. Edit those. -->

`patcher COMMAND --help` prints the same. [The reference](reference.md) has the exit statuses, the
JSON keys and the file formats.

| Command | Job |
|---|---|
"""


def every_command(context: click.Context | None = None) -> Iterator[click.Context]:
    """Each command below this one that `--help` lists, depth first."""
    context = context or click.Context(main, info_name="patcher")
    group = context.command
    if isinstance(group, click.Group):
        for name in group.list_commands(context):
            command = group.get_command(context, name)
            if command and not command.hidden:
                yield (child := click.Context(command, context, name))
                yield from every_command(child)


def page() -> str:
    contexts = list(every_command())
    return _OPENING + "".join(map(_row, contexts)) + "".join(map(_section, contexts))


def _row(context: click.Context) -> str:
    name, job = context.command_path, context.command.get_short_help_str(200)
    return f"| [`{name}`](#{name.replace(' ', '-')}) | {_prose(job)} |\n"


def _section(context: click.Context) -> str:
    command = context.command
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    parts = [f"## {context.command_path}", _verbatim(usage), *map(_paragraph, paragraphs)]
    options = [one for one in command.params if isinstance(one, click.Option) and not one.hidden]
    if options:
        rows = (_option(one, context) for one in options)
        parts.append("\n".join(["| Option | Effect |", "|---|---|", *rows]))
    return "".join(f"\n{part}\n" for part in parts)


def _paragraph(text: str) -> str:
    if text.startswith("\b"):  # click's mark for lines that it must not rewrap.
        return _verbatim(textwrap.dedent(text.partition("\n")[2]))
    return _prose(text)


def _option(option: click.Option, context: click.Context) -> str:
    record = option.get_help_record(context)
    assert record
    flags, effect = record
    effect = re.sub(r"  \[(.*)\]$", r" (\1)", effect) + " Repeatable." * option.multiple
    return (
        "| "
        + " | ".join(cell.replace("|", r"\|") for cell in (f"`{flags}`", _prose(effect)))
        + " |"
    )


def _verbatim(text: str) -> str:
    return f"```text\n{text}\n```"


def _prose(text: str) -> str:
    """Flags and tags become code, where they aren't already."""
    return re.sub(
        r"(`.*?`)|(--[a-z][\w-]*|</?\w+>)", lambda found: found[1] or f"`{found[2]}`", text
    )
