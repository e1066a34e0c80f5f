"""The options that choose a target and its overlays."""

import click

from patcher.cli import offers
from patcher.cli.common import stacked

selection_options = stacked(
    click.option(
        "--target",
        metavar="NAME",
        shell_complete=offers.targets,
        help="The vendor, such as corex. Default: as detected.",
    ),
    click.option(
        "--with",
        "extra",
        multiple=True,
        metavar="OVERLAY",
        shell_complete=offers.overlays,
        help="Add an overlay, by its name or the path of its folder or diff.",
    ),
    click.option(
        "--without",
        multiple=True,
        metavar="OVERLAY",
        shell_complete=offers.overlays,
        help="Leave an overlay out.",
    ),
)
