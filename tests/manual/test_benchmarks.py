"""Measured figures stand on one page, and say what was measured, not what was hoped for."""

import re

import pytest

from tests.manual.pages import PAGES
from tests.support import REPOSITORY

BENCHMARKS = "benchmarks.md"
# In these two, a target is a vendor.
_OF_VENDORS = {"proof.md", "targets.md"}
_GOAL_COLUMN = re.compile(r"(?im)^\|.*\b(?:target|goal)s? *\|.*\n\|[-:| ]+$")
_GOAL_FIGURE = re.compile(r"(?i)\b(?:target|goal):? +\d")
_SPEED_HEADING = re.compile(r"\b(?:speed|performance|benchmarks?|timings?)\b")


def goals_in(name, text):
    columns = [] if name in _OF_VENDORS else _GOAL_COLUMN.findall(text)
    return columns + _GOAL_FIGURE.findall(text)


@pytest.mark.parametrize("name", PAGES)
def test_no_page_sets_a_target_beside_a_figure(name):
    assert goals_in(name, PAGES[name].path.read_text(encoding="utf-8")) == []


@pytest.mark.parametrize(
    "text",
    [
        "| Figure | Measured | Target |\n|---|---|---|\n",
        "| Time over the floor (target 3) |",
        "| 0.72 (target: 0.7) |",
    ],
)
def test_a_target_is_caught(text):
    assert goals_in(BENCHMARKS, text)


@pytest.mark.parametrize("name", [name for name in PAGES if name != BENCHMARKS])
def test_no_other_page_has_a_section_on_speed(name):
    assert list(filter(_SPEED_HEADING.search, PAGES[name].anchors)) == []


def test_each_benchmark_has_its_command_on_the_page():
    files = [*REPOSITORY.glob("benchmarks/*.py"), *REPOSITORY.glob("benchmarks/*/__main__.py")]
    programs = {
        file.parent.name if file.stem == "__main__" else file.stem
        for file in files
        if '__name__ == "__main__"' in file.read_text(encoding="utf-8")
    }
    scripts = "".join(block.script for block in PAGES[BENCHMARKS].blocks)
    assert set(re.findall(r"-m benchmarks\.(\w+)", scripts)) == programs
