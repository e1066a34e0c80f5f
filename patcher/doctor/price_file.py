"""Join what the cards measured into one table, and write the file that `read_prices` reads."""

import datetime
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import msgspec

from patcher.doctor.prices import FORMAT, Prices
from patcher.doctor.report import Finding, Report
from patcher.doctor.rounds import Journal
from patcher.wholefiles import write_whole

NAMES = Prices.__struct_fields__
_OUR_CARD = "BI-V100"
_STEADY = ("matmul_tflops", "copy_gb_s")  # A busy host hardly changes these.


def slowest(journals: Iterable[Journal]) -> dict[str, float]:
    """Ranks wait for each other at every layer, so the slowest card sets the pace."""
    figures: dict[str, list[float]] = {name: [] for name in NAMES}
    for journal in journals:
        for name in figures.keys() & journal.keys():
            if journal[name].value:
                figures[name].append(journal[name].value)
    return {
        name: float(f"{(max if name.endswith('_us') else min)(values):.4g}")
        for name, values in figures.items()
        if values
    }


def slow_cards(journals: Mapping[str, Journal]) -> Iterator[Finding]:
    tables = {card: slowest([journal]) for card, journal in journals.items()}
    for name in _STEADY:
        rates = {card: table[name] for card, table in tables.items() if name in table}
        best = max(rates.values(), default=0)
        for card, rate in rates.items():
            if rate < best / 2:
                detail = f"{name} is {rate:g}, and {best:g} on the best card"
                yield Finding(f"card {card}", "warning", detail, "It would slow every rank.")


def origin(report: Report, cards: list[str]) -> str:
    devices = sorted({str(card.name) for card in report.cards if card.id in cards})
    text = f"Measured on {len(cards)} x {' and '.join(devices)}"
    if report.stand_ins:
        return f"{text}, with stand-in kernels. These are not a {_OUR_CARD}'s prices."
    if not all(_OUR_CARD in device for device in devices):
        return f"{text}. These are not a {_OUR_CARD}'s prices."
    return f"{text}."


def write_prices(path: Path, report: Report, cards: list[str]) -> None:
    document = {
        "format": FORMAT,
        "origin": origin(report, cards),
        "stand_ins": report.stand_ins,
        "cards": {card.id: card.name for card in report.cards if card.id in cards},
        "torch": report.torch,
        "time": datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="seconds"),
        "prices": report.prices,
    }
    write_whole(path, [msgspec.json.format(msgspec.json.encode(document)), b"\n"])
