"""The options that choose a target and its overlays."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from patcher.cli import offers

_Command = TypeVar("_Command", bound=Callable[..., Any])

_target = click.option(
    "--target",
    metavar="NAME",
    shell_complete=offers.targets,
    help="The vendor, such as corex. Default: as detected.",
)
_with = click.option(
    "--with",
    "extra",
    multiple=True,
    metavar="OVERLAY",
    shell_complete=offers.overlays,
    help="Add an overlay, by its name or the path of its folder or diff.",
)
_without = click.option(
    "--without",
    multiple=True,
    metavar="OVERLAY",
    shell_complete=offers.overlays,
    help="Leave an overlay out.",
)


def selection_options(command: _Command) -> _Command:
    return _target(_with(_without(command)))
