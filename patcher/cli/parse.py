import json
from pathlib import Path

import click

from patcher.cli.common import PATH, console, json_option
from patcher.outputs import parse_output, read_outputs


@click.command("parse")
@click.argument("file", type=click.Path(allow_dash=True, path_type=Path), default="-")
@click.option(
    "--chunk",
    type=click.IntRange(min=0),
    default=0,
    metavar="N",
    help="Feed N characters at a time. 0: all at once.",
)
@click.option(
    "--thinking/--no-thinking",
    default=None,
    help="For plain text: whether the prompt opened the reasoning. Default: if it has </think>.",
)
@click.option(
    "--tools",
    type=PATH,
    metavar="FILE",
    help="For plain text: a request's tools, as JSON. Without it, all values are strings.",
)
@json_option
def command(
    file: Path, chunk: int, thinking: bool | None, tools: Path | None, as_json: bool
) -> None:
    """Show how the server parses a model's raw output.

    FILE is plain text, or JSON Lines with `output`, `thinking`, `tools` and `finish`.
    Default: standard input.
    """
    with console() as out:
        for output in read_outputs(file, thinking, tools):
            result = parse_output(output, chunk)
            if as_json:
                click.echo(json.dumps(result))
                continue
            out.phase("Output", f"finish_reason {result['finish_reason']}")
            for part in ("reasoning", "content"):
                out.item(part, json.dumps(result[part], ensure_ascii=False))
            for call in result["tool_calls"]:
                out.item("call", f"{call['name']} {call['arguments']}")
