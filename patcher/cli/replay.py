from pathlib import Path

import click

from patcher.cli import offers
from patcher.cli.common import FILE, console, device_option, python_option, root_option, terminable
from patcher.cli.numbers import Seconds


@click.command("replay")
@click.argument("sequences", type=FILE)
@click.argument("trace", type=click.Path(dir_okay=False, path_type=Path))
@root_option
@click.option(
    "--model",
    type=click.Path(path_type=Path),
    required=True,
    metavar="DIR",
    help="The model's folder.",
)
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
@python_option
@click.argument("arguments", nargs=-1, metavar="[-- ENGINE ARGS]")
def command(
    sequences: Path,
    trace: Path,
    root: Path,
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
    The root's engine runs on stand-in kernels, with ENGINE ARGS.
    """
    from patcher.rehearsal.engines import Engine
    from patcher.rehearsal.server import Rehearsal
    from patcher.serving.speculation.replay import Replay

    with console() as out, terminable():
        out.conclude(Engine.REHEARSED.notice, "yellow")
        plan = Rehearsal(
            root,
            model=model,
            device=device,
            python=python,
            arguments=arguments,
            engine=Engine.REHEARSED,
        )
        Replay(sequences, trace, count, head, deadline).run(
            plan, lambda text: click.echo(text, err=True)
        )
        out.conclude(f"The trace is whole. Next: patcher score {trace}", "green")
