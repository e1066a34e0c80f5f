"""From stored runs to a report. docs/sweep.md explains each key."""

from collections.abc import Mapping, Sequence
from typing import Literal

import msgspec

from patcher.speculation.intervals import Interval
from patcher.sweep import verdicts
from patcher.sweep.plan import BASELINE, Plan
from patcher.sweep.records import Run
from patcher.sweep.schedule import Step, all_steps, decisions
from patcher.sweep.setup import Setup
from patcher.sweep.store import Store
from patcher.sweep.verdicts import BASELINES, Agreement, Figures, Measured, Verdict

Status = Literal["GAIN", "NO GAIN", "INCONCLUSIVE", "FAIL"]


class Baseline(msgspec.Struct):
    lane: str
    paces: dict[str, float]  # The paces of the first, middle and last baseline.
    drift: float | None
    figures: Figures | None
    problem: str  # Why no gain can be judged against it.


class Accepted(msgspec.Struct):
    rate: float
    per_round: float | None
    per_position: list[float]


class Row(msgspec.Struct, kw_only=True):
    name: str
    lane: str
    method: str
    tokens: int
    lossy: bool
    exploratory: bool
    command: str
    verdict: Verdict = "not run"
    reason: str = ""
    speed_up: float | None = None
    ci95: Interval | None = None
    figures: Figures | None = None
    acceptance: Accepted | None = None
    agreement: Agreement | None = None


class GateRow(msgspec.Struct):
    name: str
    status: str
    reason: str
    ladder: tuple[str, ...]


class Report(msgspec.Struct, kw_only=True):
    format: Literal[1] = 1
    status: Status
    conclusion: str
    recommended: str | None  # A variant's name.
    command: str | None
    stand_in_kernels: bool
    prompts: int
    concurrency: int
    baselines: list[Baseline]
    gates: list[GateRow]
    variants: list[Row]
    notes: list[str]
    runs: list[Run]
    inputs: dict[str, str]


def make_report(setup: Setup, store: Store, inputs: Mapping[str, str]) -> Report:
    plan, runs = setup.plan, store.runs()
    steps = all_steps(plan, runs)
    made = [runs[step.name] for step in steps if step.name in runs]
    measured = {
        run.name: Measured(run, {a.id: a for a in store.answers(run) if not a.error})
        for run in made
        if not run.failure
    }
    baselines, rows = [], []
    for lane in plan.lanes:
        own = [step for step in steps if step.lane == lane and not step.gate]
        names = [step.name for step in own if step.is_baseline]
        sound = [measured[name] for name in names if name in measured]
        baselines.append(_baseline(lane.name, sound, [runs[n] for n in names if n in runs]))
        for step in (step for step in own if not step.is_baseline):
            rows.append(row := _row(setup, step, runs.get(step.name)))
            if step.name in measured:
                _compare(row, measured[step.name], sound, baselines[-1], plan)
    decided = decisions(plan, runs)
    gates = [GateRow(g.name, *decided[g.name], decided[g.name].ladder(g)) for g in plan.gates]
    status, conclusion, best = _conclude(rows, gates, made, len(steps) - len(made))
    return Report(
        status=status,
        conclusion=conclusion,
        recommended=best.name if best else None,
        command=best.command if best else None,
        stand_in_kernels=bool(plan.server.rehearse),
        prompts=len(setup.prompts.measured),
        concurrency=plan.workload.concurrency,
        baselines=baselines,
        gates=gates,
        variants=rows,
        notes=_notes(setup, rows, list(measured.values()), best),
        runs=made,
        inputs=dict(inputs),
    )


def _baseline(lane: str, sound: Sequence[Measured], made: Sequence[Run]) -> Baseline:
    problems = [
        f"{run.name}: {run.failure or run.doubt}" for run in made if run.failure or run.doubt
    ]
    if len(sound) < BASELINES:
        problems.append(f"only {len(sound)} of the lane's {BASELINES} baselines have run")
    return Baseline(
        lane,
        {one.run.name.rpartition("=")[2]: one.pace for one in sound},
        verdicts.drift(sound) if sound[1:] else None,
        Figures.of(sound) if sound else None,
        next(iter(problems), ""),
    )


def _row(setup: Setup, step: Step, run: Run | None) -> Row:
    variant = step.variant
    row = Row(
        name=variant.name,
        lane=step.lane.name,
        method=variant.method,
        tokens=variant.depth,
        lossy=variant.is_lossy,
        exploratory=variant.name in setup.exploratory,
        command=str(setup.launch(variant, step.lane)),
    )
    if run and run.failure:
        row.verdict, row.reason = "failed", run.failure
    if run and run.window and (found := run.window.acceptance):
        row.acceptance = Accepted(found.rate, found.accepted_per_round, found.per_position)
    return row


def _compare(
    row: Row, variant: Measured, sound: Sequence[Measured], baseline: Baseline, plan: Plan
) -> None:
    row.figures, row.verdict = Figures.of([variant]), "inconclusive"
    work = (variant.answers.keys(), variant.run.sent_images)
    if any((one.answers.keys(), one.run.sent_images) != work for one in sound):
        row.reason = "it didn't take the same prompts and images as the baseline"
        return
    if not sound:
        row.reason = baseline.problem
        return
    row.speed_up, row.ci95 = verdicts.speed_up(variant, sound)
    if plan.workload.is_greedy:
        row.agreement = verdicts.agreement(variant, sound, plan.workload)
    idle = "the server counted no drafts" if row.tokens and not row.acceptance else ""
    if row.agreement and row.agreement.differs and not row.lossy:
        row.verdict = "differs"
        row.reason = f"{row.agreement.differs} of its greedy answers are not the baseline's"
    elif doubt := variant.run.doubt or baseline.problem or idle:
        row.reason = doubt
    else:
        row.verdict, row.reason = verdicts.judge_gain(row.speed_up, row.ci95, baseline.drift or 0)


def _conclude(
    rows: Sequence[Row], gates: Sequence[GateRow], made: Sequence[Run], missing: int
) -> tuple[Status, str, Row | None]:
    def having(verdict: Verdict) -> list[Row]:
        return [row for row in rows if row.verdict == verdict]

    if missing:
        return "INCONCLUSIVE", f"Unfinished, with runs still to make: {missing}.", None
    if wrong := having("differs"):
        return "FAIL", f"{wrong[0].name} should be lossless, but {wrong[0].reason}.", None
    # There are no rows after a gate without a fallback, whose own run may have failed.
    if having("failed") == rows and any(run.failure for run in made if run.variant != BASELINE):
        return "FAIL", "No variant could be measured.", None
    if doubted := [gate for gate in gates if gate.status == "INCONCLUSIVE"]:
        return "INCONCLUSIVE", f"The gate {doubted[0].name}: {doubted[0].reason}.", None
    if best := _fastest([row for row in having("faster") if not row.lossy]):
        return "GAIN", f"{best.name} is {best.speed_up:.2f} times as fast as the baseline.", best
    if unclear := having("inconclusive") or having("failed"):
        return "INCONCLUSIVE", f"No gain was shown. {unclear[0].name}: {unclear[0].reason}.", None
    return "NO GAIN", "No gain: keep the baseline.", None


def _fastest(rows: Sequence[Row]) -> Row | None:
    return max(rows, key=lambda row: row.speed_up or 0, default=None)


def _notes(
    setup: Setup, rows: Sequence[Row], measured: Sequence[Measured], best: Row | None
) -> list[str]:
    workload, notes = setup.plan.workload, []
    if (fastest := _fastest([row for row in rows if row.verdict == "faster"])) and fastest.lossy:
        notes.append(
            f"{fastest.name} is the fastest, but lossy, so it is not recommended."
            f" If its answers suit you: {fastest.command}"
        )
    if best and best.exploratory:
        notes.append(f"{best.name} is exploratory: it drafts more tokens than the head has layers.")
    if not workload.is_greedy:
        notes.append("The workload samples, so no answer was compared with the baseline's.")
    if len(setup.prompts.measured) < workload.count:
        notes.append(f"There are only {len(setup.prompts.measured)} different prompts.")
    asked = len(setup.prompts.measured)
    counts = [row.figures.answers for row in rows if row.figures]
    if refused := asked - min(counts, default=asked):
        notes.append(f"{refused} of the {asked} prompts were refused. answers.jsonl says why.")
    by_note: dict[str, list[str]] = {}
    for one in measured:
        for note in one.run.notes:
            by_note.setdefault(note, []).append(one.run.name)
    return notes + [f"{', '.join(names)}: {note}." for note, names in by_note.items()]
