"""Numbers on the command line, in both directions."""

import math
from collections.abc import Iterable
from typing import Any

import click


class Finite(click.FloatRange):
    """click's own range lets nan and inf through."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


class Seconds(Finite):
    name = "seconds"


def shown(value: float | None, style: str = ".3f") -> str:
    return "-" if value is None else format(value, style)


def shares(values: Iterable[float | None]) -> str:
    return " ".join(shown(value, ".1%") for value in values) or "-"
