"""Our Qwen3.5 model and its MTP, in a patched tree's engine, beside transformers 5 on one GPU.

Usage: python -m benchmarks.qwen3_5 --help. The method is in docs/benchmarks.md.
"""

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


@click.command()
@click.option("--root", type=_FILE, required=True, help="A patched root.")
@click.option("--config", type=_FILE, required=True, help="Qwen3.6-35B-A3B's config.json.")
@click.option("--python", type=_FILE, required=True, help="With torch and what vLLM needs.")
@click.option("--reference-python", type=_FILE, required=True, help="With transformers 5.")
@click.option("--output", type=click.Path(path_type=Path), default="build/qwen3_5")
@click.option("--device", type=click.Choice(["cuda", "cpu"]), default="cuda")
@click.option("--scale", default=1, help="Divide all lengths by this, to try the benchmark out.")
def main(
    root: Path,
    config: Path,
    python: Path,
    reference_python: Path,
    output: Path,
    device: str,
    scale: int,
) -> None:
    output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as folder:
        for pipe in ("asked", "answered"):
            os.mkfifo(Path(work, pipe))
        stage, arguments = set_stage(Path(folder), root, device, []), [work, device, str(scale)]
        with stage.lifeline():
            run_together(
                ([reference_python, "-m", f"{__package__}.baseline", *arguments, config], None),
                ([python, "-m", f"{__package__}.served", *arguments], stage.environment()),
            )
        figures = {
            side: json.loads(Path(work, f"{side}.json").read_text())
            for side in ("baseline", "served")
        }
    (output / "figures.json").write_text(json.dumps(figures, indent=1))
    (output / "mtp-speedup.svg").write_text(plot(figures["served"]["mtp"]))
    click.echo(json.dumps(figures))


def run_together(*programs: tuple[list[str | Path], dict[str, str] | None]) -> None:
    """The programs wait for each other, so one that fails must end both."""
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
