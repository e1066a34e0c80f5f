from pathlib import Path
from typing import Any

import click

from patcher.cli.common import Console, console, json_option
from patcher.cli.numbers import Finite, shares, shown
from patcher.errors import BadInput, CheckFailed, Inconclusive

_PATH = click.Path(path_type=Path, allow_dash=True)
_COLOURS = {"PASS": "green", "FAIL": "red", "INCONCLUSIVE": "yellow"}


@click.command("score")
@click.argument("trace", type=_PATH)
@click.option("--check", is_flag=True, help="Only look for gaps, duplicates and wrong lengths.")
@click.option(
    "--against",
    type=_PATH,
    metavar="TRACE",
    help="Compare with another drafter, on the same tokens.",
)
@click.option("--split", metavar="NAME", help="The split that is scored and binds. Default: dev.")
@click.option(
    "--live",
    type=_PATH,
    nargs=2,
    metavar="BEFORE AFTER",
    help="Compare with a server, by two snapshots of its /metrics.",
)
@click.option(
    "--own-tokens",
    type=click.IntRange(0),
    metavar="N",
    help="How many of the tokens generated between the snapshots were yours. Default: the trace's.",
)
@click.option("--save-reference", type=_PATH, metavar="FILE", help="Store what --live measured.")
@click.option(
    "--reference", type=_PATH, metavar="FILE", help="Compare with what --save-reference stored."
)
@click.option(
    "--expect", type=Finite(0), help="Fail unless about so many tokens a round are accepted."
)
@click.option(
    "--tolerance", type=Finite(0), help="How far from --expect passes, in either direction."
)
@click.option(
    "--seed",
    type=click.IntRange(0, 2**32 - 1),
    default=0,
    show_default=True,
    metavar="N",
    help="The seed of the bootstrap.",
)
@json_option
def command(as_json: bool, check: bool, **given: Any) -> None:
    """Score a drafter from a trace of its drafts.

    TRACE is JSON Lines, as `patcher replay` writes it. `-` is standard input.
    """
    from patcher.score import scoring

    request = scoring.Request(**given)
    with console(as_json) as out:
        if check:
            if request != scoring.Request(request.trace):
                raise BadInput("--check takes a trace and nothing else")
            out.result.update(scoring.check(request.trace))
            _show_check(out, out.result)
        else:
            out.result.update(scoring.score(request))
            _show_score(out, out.result)


def _show_check(out: Console, result: dict[str, Any]) -> None:
    path = result["inputs"]["trace"]["path"]
    out.phase("Check", f"{path}: {result['sequences']} sequences, {result['positions']} positions")
    for flaw in result["flaws"]:
        out.item(flaw["kind"], f"line {flaw['line']}: {flaw['problem']}", "red")
    if counts := result["flaw_counts"]:
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        raise CheckFailed(f"{path} has flaws: {kinds}")
    where = "every position" if result["every_position"] else "each round's start"
    out.conclude(f"PASS: {result['depth']} drafts at {where}.", "green")


def _show_score(out: Console, result: dict[str, Any]) -> None:
    split = f"split {result['split']!r}" if result["split"] else "all splits"
    out.phase("Score", f"{result['sequences']} sequences of {split}, {result['rounds']} rounds")
    out.item("accepted", f"{shown(result['accepted_per_round'])} a round{_range(result['ci95'])}")
    out.item("everywhere", shown(result["accepted_all_positions"]))
    out.item("by position", shares(result["per_position"]))
    out.item("conditional", shares(result["conditional"]))
    for title in ("Family", "Context", "Split"):
        groups = {k: v for k, v in result[f"by_{title.lower()}"].items() if v["rounds"]}
        for number, (name, group) in enumerate(groups.items() if len(groups) > 1 else ()):
            figures = f"{shown(group['accepted_per_round'])} in {group['rounds']} rounds"
            out.phase("" if number else title, f"{repr(name)[1:-1] or '-':12} {figures}")
    if against := result["against"]:
        out.phase("Against", result["inputs"]["against"]["path"])
        out.item("accepted", f"{shown(against['accepted_per_round'])} a round")
        out.item("by position", shares(against["per_position"]))
        out.item(
            "our lead", shown(against["difference"], "+.3f") + _range(against["difference_ci95"])
        )
        out.item("same block", f"{shown(against['equal_blocks'], '.1%')} of {against['blocks']}")
        out.item("same draft", shares(against["equal_per_position"]))
    for note in result["notes"]:
        out.phase("Note", note)
    _conclude(out, result["status"], result["gates"])


def _conclude(out: Console, status: str, gates: list[dict[str, str]]) -> None:
    for gate in gates:
        out.phase("Gate", f"{gate['name']}: {gate['status']} ({gate['reason']})")
    out.conclude(status if gates else f"{status}: no gate was given.", _COLOURS.get(status))
    reasons = "; ".join(f"{g['name']}: {g['reason']}" for g in gates if g["status"] == status)
    if status == "FAIL":
        raise CheckFailed(reasons)
    if status == "INCONCLUSIVE":
        raise Inconclusive(reasons)


def _range(interval: tuple[float, float] | None) -> str:
    return f" (95%: {interval[0]:.3f} to {interval[1]:.3f})" if interval else ""
