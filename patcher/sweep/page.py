"""The report as one HTML page, which loads nothing and runs no script."""

import math
from dataclasses import dataclass
from pathlib import Path

import jinja2

from patcher.sweep import table
from patcher.sweep.report import Report

_TICKS = 5


@dataclass(frozen=True)
class Axis:
    """A plot's axis from 0 to a round number, over the pixels from `start` to `end`."""

    step: float
    steps: int
    start: float
    end: float

    @classmethod
    def reaching(cls, highest: float, start: float, end: float) -> "Axis":
        rough = (highest or 1) / _TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * size for size in (1, 2, 2.5, 5, 10) if power * size >= rough)
        return cls(step, max(math.ceil(highest / step), 1), start, end)

    @property
    def ticks(self) -> list[float]:
        return [round(self.step * number, 9) for number in range(self.steps + 1)]

    def __call__(self, value: float) -> float:
        return round(self.start + (self.end - self.start) * value / (self.step * self.steps), 1)


def as_html(report: Report) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(Path(__file__).with_name("page.html.j2").read_text("utf-8"))
    return template.render(report=report, table=table, axis=Axis.reaching)
