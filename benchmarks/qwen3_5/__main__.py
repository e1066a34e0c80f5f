"""Our Qwen3.5 model and its MTP, in a patched tree's engine, beside transformers 5 on one GPU.

Usage: python -m benchmarks.qwen3_5 --help. The method is in docs/benchmarks.md.
"""

import contextlib
import json
import os
import subprocess
import tempfile
import time
from pathlib import Path

import click

from patcher.rehearsal.stage import set_stage

from .plot import plot

_FILE = click.Path(exists=True, path_type=Path)
_Program = tuple[list[str | Path], dict[str, str] | None]  # A command and its environment.


@click.command()
@click.option("--root", type=_FILE, required=True, help="A patched root.")
@click.option("--earlier", type=_FILE, help="A root that another patcher release has patched.")
@click.option("--ranks", default=1, help="Use the sizes of one rank among this many.")
@click.option("--config", type=_FILE, required=True, help="Qwen3.6-35B-A3B's config.json.")
@click.option("--python", type=_FILE, required=True, help="With torch and what vLLM needs.")
@click.option("--reference-python", type=_FILE, required=True, help="With transformers 5.")
@click.option("--output", type=click.Path(path_type=Path), default="build/qwen3_5")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda")
@click.option("--scale", default=1, help="Divide all lengths by this, to try the benchmark out.")
def main(
    root: Path,
    earlier: Path | None,
    ranks: int,
    config: Path,
    python: Path,
    reference_python: Path,
    output: Path,
    device: str,
    scale: int,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    trees = {"served": root, **({"earlier": earlier} if earlier else {})}
    with contextlib.ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        arguments: list[str | Path] = [work, device, str(scale), config, str(ranks)]
        programs: list[_Program] = [
            ([reference_python, "-m", f"{__package__}.baseline", *arguments], None)
        ]
        for side, tree in trees.items():
            stage = set_stage(work / side, tree, device, [])
            stack.enter_context(stage.lifeline())
            command: list[str | Path] = [python, "-m", f"{__package__}.{side}", *arguments]
            programs.append((command, stage.environment()))
        sides = {"baseline", *trees}
        for side in sides - {"served"}:
            for pipe in ("asked", "answered"):
                os.mkfifo(work / f"{side}.{pipe}")
        run_together(*programs)
        figures = {side: json.loads((work / f"{side}.json").read_text()) for side in sorted(sides)}
    (output / "figures.json").write_text(json.dumps(figures, indent=1))
    (output / "mtp-speedup.svg").write_text(plot(figures["served"]["mtp"]))
    click.echo(json.dumps(figures))


def run_together(*programs: _Program) -> None:
    """The programs wait for each other, so one that fails must end all."""
    processes = [subprocess.Popen(command, env=environment) for command, environment in programs]
    try:
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            time.sleep(1)
    finally:
        for process in processes:
            process.kill()
    if any(statuses):
        raise click.ClickException("One side failed; see above.")


if __name__ == "__main__":
    main()
