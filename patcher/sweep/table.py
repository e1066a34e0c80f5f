"""The report's table, in words that the terminal and the page share."""

from patcher.sweep.report import Baseline, Report, Row
from patcher.sweep.verdicts import Agreement, Figures, Spread

HEADINGS = (
    *("variant", "first token", "per token", "tokens/s", "speed-up (95%)"),
    *("accepted", "agreement", "verdict"),
)
REHEARSAL = "A rehearsal, on stand-in kernels: these speeds say nothing about the card."


def lines(report: Report) -> list[list[str]]:
    """Each lane's baseline, and then its variants."""
    table = []
    for baseline in report.baselines:
        table.append(_baseline(baseline, len(report.baselines) > 1))
        table += (_variant(row) for row in report.variants if row.lane == baseline.lane)
    return table


def _baseline(baseline: Baseline, is_one_of_many: bool) -> list[str]:
    name = f"baseline on {baseline.lane}" if is_one_of_many else "baseline"
    drift = "-" if baseline.drift is None else f"drift {baseline.drift:.1%}"
    return [name, *_figures(baseline.figures), drift, "-", "-", "-"]


def _variant(row: Row) -> list[str]:
    marks = ["lossy"] * row.lossy + ["exploratory"] * row.exploratory
    speed_up = "-" if row.speed_up is None else f"{row.speed_up:.2f}"
    return [
        row.name + (f" ({', '.join(marks)})" if marks else ""),
        *_figures(row.figures),
        speed_up + (" ({:.2f} to {:.2f})".format(*row.ci95) if row.ci95 else ""),
        f"{row.acceptance.rate:.0%}" if row.acceptance else "-",
        _agreement(row.agreement),
        row.verdict,
    ]


def _figures(figures: Figures | None) -> list[str]:
    if figures is None:
        return ["-"] * 3
    return [
        *map(_time, (figures.first_token_s, figures.per_token_s)),
        f"{figures.tokens_per_s:.1f}",
    ]


def _time(spread: Spread | None) -> str:
    return f"{spread.median * 1000:.1f} ms" if spread else "-"


def _agreement(counts: Agreement | None) -> str:
    if counts is None:
        return "-"
    total = counts.same + counts.near_tie + counts.differs + counts.unsteady
    others = {"tied": counts.near_tie, "unsteady": counts.unsteady}
    return ", ".join(
        (f"{counts.same}/{total}", *(f"{n} {word}" for word, n in others.items() if n))
    )
