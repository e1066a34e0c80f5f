from pathlib import Path

import click

from patcher.cli.common import console, root_option, terminable
from patcher.cli.numbers import Seconds

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command("replay")
@click.argument("sequences", type=_FILE)
@click.argument("trace", type=click.Path(dir_okay=False, path_type=Path))
@root_option
@click.option("--model", type=click.Path(path_type=Path), required=True, metavar="DIR")
@click.option("--mtp", "count", type=click.IntRange(1), required=True, help="Drafts a position.")
@click.option("--head", metavar="DIR", help="Another checkpoint to take the head from.")
@click.option("--deadline", type=Seconds(0), help="Stop by then. A rerun resumes.")
@click.option("--device", type=click.Choice(["cpu", "cuda"], case_sensitive=False), default="cpu")
@click.option("--python", type=_FILE, help="Your own interpreter, in place of the cached one.")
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
    """Write an MTP head's drafts for given sequences, on stand-in kernels."""
    from patcher.rehearsal.server import NOTICE, Rehearsal
    from patcher.serving.speculation.replay import Replay

    with console() as out, terminable():
        out.conclude(NOTICE, "yellow")
        plan = Rehearsal(root, model=model, device=device, python=python, arguments=arguments)
        Replay(sequences, trace, count, head, deadline).run(
            plan, lambda text: click.echo(text, err=True)
        )
        out.conclude(f"The trace is whole. Next: patcher score {trace}", "green")
