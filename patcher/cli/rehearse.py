import contextlib
from pathlib import Path

import click

from patcher.cli.common import (
    FILE,
    PATH,
    console,
    device_option,
    engine_option,
    python_option,
    root_option,
    terminable,
)


@click.command("rehearse")
@root_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    default=8000,
    show_default=True,
    help="The port on 127.0.0.1. 0 takes any free one.",
)
@click.option(
    "--model",
    type=PATH,
    metavar="DIR",
    help="The model's folder. Default: a tiny model with random weights.",
)
@click.option("--shrink", is_flag=True, help="Serve a small copy of --model, with random weights.")
@click.option(
    "--replies", type=FILE, help='Script the answers: JSON Lines of {"when": TEXT, "say": TEXT}.'
)
@engine_option
@device_option
@python_option
@click.argument("arguments", nargs=-1, metavar="[-- SERVER ARGS]")
def command(
    root: Path,
    port: int,
    model: Path | None,
    shrink: bool,
    replies: Path | None,
    engine: str | None,
    device: str,
    python: Path | None,
    arguments: tuple[str, ...],
) -> None:
    """Serve a root's vLLM on loopback, without the card.

    It runs until Ctrl-C or SIGTERM. SERVER ARGS go to vLLM's server, and override the defaults.
    """
    from patcher.rehearsal.engines import Engine
    from patcher.rehearsal.replies import read_replies
    from patcher.rehearsal.server import Rehearsal, choose_engine, rehearse

    with console() as out, contextlib.suppress(KeyboardInterrupt), terminable():
        script = read_replies(replies) if replies else []
        forced = Engine(engine) if engine else None
        plan = Rehearsal(root, port, model, script, device, python, arguments, shrink, forced)
        chosen = choose_engine(plan)
        out.conclude(chosen.notice, "yellow")
        with rehearse(plan, lambda text: click.echo(text, err=True)) as server:
            server.wait_until_ready()
            out.conclude(f"Ready at {server.url}/v1, {chosen.phrase}.", "green")
            server.wait()
