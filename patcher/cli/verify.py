from pathlib import Path

import click

from patcher.cli.common import console, json_option, root_option
from patcher.cli.phases import show_detect, show_init, show_verify, verdict
from patcher.engine.init import init
from patcher.engine.survey import outline
from patcher.engine.verify import open_patched, verify


@click.command("verify")
@root_option
@click.option(
    "--import", "load", is_flag=True, help="Also load the patched modules in the image's Python."
)
@click.option(
    "--python",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="Load them in this interpreter instead. Implies --import.",
)
@json_option
def command(root: Path, load: bool, python: Path | None, as_json: bool) -> None:
    """Check a patched tree against its receipt."""
    with console(as_json) as out, init(root, writing=False) as run:
        show_init(out, run)
        image, receipt = open_patched(run.root)
        show_detect(out, outline(image))
        checks = verify(image, receipt)
        if load or python:
            from patcher.engine.loading import check_loading

            checks.append(check_loading(run.root, image, receipt, python))
        show_verify(out, checks)
        out.conclude(f"The patch is {verdict(checks)}.", "green")
