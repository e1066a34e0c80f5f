import functools
from pathlib import Path

import click
from click.core import ParameterSource

from patcher.cli import offers
from patcher.cli.common import FILE, PATH, console, device_option, terminable
from patcher.cli.numbers import Seconds


@click.command("replay")
@click.argument("sequences", type=FILE)
@click.argument("trace", type=click.Path(dir_okay=False, path_type=Path))
@click.option(
    "--root",
    type=PATH,
    metavar="DIR",
    help="Rehearse this root's engine on stand-in kernels, without the card.",
)
@click.option("--model", type=PATH, required=True, metavar="DIR", help="The model's folder.")
@click.option(
    "--mtp",
    "count",
    type=click.IntRange(1),
    required=True,
    metavar="K",
    help="How many tokens to draft at each position.",
)
@click.option(
    "--head",
    metavar="DIR",
    shell_complete=offers.paths,
    help="Another checkpoint to take the head from.",
)
@click.option(
    "--deadline", type=Seconds(0), help="Stop after so long. The same command then resumes."
)
@device_option
@click.option(
    "--python",
    type=FILE,
    help="The interpreter that has vLLM. Default: python3, or with --root the cached one.",
)
@click.argument("arguments", nargs=-1, metavar="[-- ENGINE ARGS]")
def command(
    sequences: Path,
    trace: Path,
    root: Path | None,
    model: Path,
    count: int,
    head: str | None,
    deadline: float | None,
    device: str,
    python: Path | None,
    arguments: tuple[str, ...],
) -> None:
    """Write an MTP head's drafts for given sequences.

    It reads SEQUENCES, such as a sweep's sequences.jsonl, and writes TRACE for `patcher score`.
    This machine's own vLLM runs on its cards, with ENGINE ARGS, unless --root is given.
    """
    from patcher.rehearsal.engines import Engine
    from patcher.rehearsal.server import Rehearsal
    from patcher.speculation.replay import Replay

    with console() as out, terminable():
        replay = Replay(sequences, trace, count, head, deadline)
        progress = functools.partial(click.echo, err=True)
        # --device says where stand-in kernels run, so it asks for a rehearsal too.
        source = click.get_current_context().get_parameter_source("device")
        if root is None and source is ParameterSource.DEFAULT:
            replay.run(python, model, arguments, progress)
        else:
            out.conclude(Engine.REHEARSED.notice, "yellow")
            plan = Rehearsal(root or Path("/"), model=model, device=device, python=python)
            replay.rehearse(plan, arguments, progress)
        out.conclude(f"The trace is whole. Next: patcher score {trace}", "green")
