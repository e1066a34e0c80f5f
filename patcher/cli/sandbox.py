from pathlib import Path

import click

from patcher.cli.common import PATH, console, json_option


@click.command("sandbox")
@click.argument("folder", metavar="DIR", type=PATH)
@click.option("--kernels", is_flag=True, help="Add placeholder kernels and a placeholder model.")
@click.option(
    "--kit", is_flag=True, help="Add those, and change its API, parsers and engine as kits do."
)
@json_option
def command(folder: Path, kernels: bool, kit: bool, as_json: bool) -> None:
    """Make a root like the BI-V100 image, from published wheels.

    DIR is a new or empty folder. The first run downloads 200 MB into patcher's cache.
    """
    from patcher.rehearsal.sandbox import make_sandbox

    with console(as_json) as out:
        make_sandbox(
            folder, kernels=kernels, kit=kit, progress=lambda text: click.echo(text, err=True)
        )
        out.result.update(root=str(folder.resolve()), kernels=kernels or kit, kit=kit)
        kind = "with placeholder kernels and a placeholder model" if kernels else "stock"
        kind = "as a patch kit leaves one" if kit else kind
        out.conclude(f"Made a sandbox in {folder}: {kind}. It holds none of the vendor's code.")
