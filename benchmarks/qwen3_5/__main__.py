"""Our Qwen3.5 model and its MTP, in a patched tree's engine, beside transformers 5 on one GPU.

Usage: python -m benchmarks.qwen3_5 --help. The method is in docs/model.md and docs/mtp.md.
"""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import click

from patcher.rehearsal.stage import set_stage

from .plot import plot

_HERE = Path(__file__).parent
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
        arguments = [work, device, str(scale)]
        subprocess.run([reference_python, _HERE / "baseline.py", *arguments, config], check=True)
        stage = set_stage(Path(folder), root, device, [])
        with stage.lifeline():
            command = [python, _HERE / "served.py", *arguments]
            subprocess.run(command, env=stage.environment(), check=True)  # type: ignore[arg-type]
        figures = {
            side: json.loads(Path(work, f"{side}.json").read_text())
            for side in ("baseline", "served")
        }
    figures["ratios"] = ratios(figures["baseline"], figures["served"])
    (output / "figures.json").write_text(json.dumps(figures, indent=1))
    (output / "mtp-speedup.svg").write_text(plot(figures["served"]["mtp"]))
    click.echo(json.dumps(figures))


def ratios(baseline: dict[str, Any], served: dict[str, Any]) -> dict[str, float]:
    found = {
        task: served[task] / max(speeds.get(task, 0) for speeds in baseline["settings"].values())
        for task in ("prefill", "decode 1", "decode 8")
    }
    return {**found, "second turn": served["cold seconds"] / served["cached seconds"]}


if __name__ == "__main__":
    main()
