"""From files to a result. docs/score.md explains each key."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from patcher.errors import BadInput
from patcher.score.comparison import Comparison, paired
from patcher.score.gates import Gate, fixed_reference, overall, tripwire
from patcher.score.reference import Reference, read_reference, read_snapshot
from patcher.score.rounds import Simulator
from patcher.score.tally import Tally, Total
from patcher.score.trace import DEFAULT_SPLIT, Flaw, Trace
from patcher.speculation.metrics import between

FORMAT = 1
_SHOWN = 100


@dataclass(frozen=True)
class Request:
    trace: Path
    split: str | None = None
    against: Path | None = None
    live: tuple[Path, Path] | None = None
    own_tokens: int | None = None
    reference: Path | None = None
    save_reference: Path | None = None
    expect: float | None = None
    tolerance: float | None = None
    seed: int = 0


def check(path: Path) -> dict[str, Any]:
    flaws: list[dict[str, Any]] = []
    counts: Counter[str] = Counter()

    def note(flaw: Flaw) -> None:
        counts[flaw.kind] += 1
        if len(flaws) < _SHOWN:
            flaws.append({"line": flaw.line, "kind": flaw.kind, "problem": flaw.problem})

    simulator = Simulator(Trace(path), note)
    partial = sum(sequence.everywhere is None for sequence in simulator)
    return {
        "format": FORMAT,
        "status": "FAIL" if counts else "PASS",
        "sequences": simulator.sequences,
        "positions": simulator.positions,
        "depth": simulator.depth,
        "every_position": not (partial or counts),
        "flaw_counts": counts,
        "flaws": flaws,
        "inputs": {"trace": _input(path, simulator.trace.sha256)},
    }


def _check_usage(request: Request) -> None:
    if (request.expect is None) != (request.tolerance is None):
        raise BadInput("--expect and --tolerance need each other")
    if request.live and request.reference:
        raise BadInput("Give either --live or --reference")
    if not request.live and (request.save_reference or request.own_tokens is not None):
        raise BadInput("--own-tokens and --save-reference go with --live")
    if str(request.save_reference) == "-":
        raise BadInput("--save-reference needs a file", "--json prints the reference, as `live`.")
    read = [it.resolve() for it in (request.trace, request.against, *(request.live or ())) if it]
    if request.save_reference and request.save_reference.resolve() in read:
        raise BadInput(f"--save-reference would overwrite {request.save_reference}")


def score(request: Request) -> dict[str, Any]:
    _check_usage(request)
    # The snapshots and the reference are small, so they are read before the trace.
    snapshots = [read_snapshot(path) for path in request.live or ()]
    stored = read_reference(request.reference) if request.reference else None
    reading = _Pass(request)
    inputs = reading.inputs()

    live: Reference | None = None
    if request.live:
        own = reading.generated if request.own_tokens is None else request.own_tokens
        before, after = snapshots
        live = Reference.of(before, after, between(before, after, own))
        inputs["before"] = _input(request.live[0], live.before_sha256)
        inputs["after"] = _input(request.live[1], live.after_sha256)
        if request.save_reference:
            request.save_reference.write_bytes(live.encode())
    elif request.reference and stored:
        live, inputs["reference"] = stored[0], _input(request.reference, stored[1])

    tally, gates = reading.tally, []
    if live:
        gates.append(tripwire(tally, live.window))
    if request.expect is not None:
        gates.append(fixed_reference(tally, request.expect, request.tolerance or 0))
    if not reading.binds:
        reading.notes.append(f"No sequence is in the split {DEFAULT_SPLIT!r}, so no gate binds")
        gates = [Gate(gate.name, "INFORMATION", gate.reason) for gate in gates]
    return {
        "format": FORMAT,
        "status": overall(gates),
        "split": reading.split if reading.binds else None,
        **tally.figures(reading.depth, request.seed),
        "by_split": {name: total.as_json() for name, total in sorted(reading.splits.items())},
        "against": reading.against(),
        "live": live and msgspec.to_builtins(live),
        "gates": [gate._asdict() for gate in gates],
        "notes": reading.notes,
        "seed": request.seed,
        "inputs": inputs,
    }


class _Pass:
    """One pass over the traces. The figures are the chosen split's, or all if it is empty."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.split = (request.split or DEFAULT_SPLIT).strip().casefold()
        self.splits: dict[str, Total] = defaultdict(Total)
        self.notes: list[str] = []
        self.generated = 0  # Generated tokens, in all splits.
        self._ours = self._simulator(request.trace)
        self._theirs = self._simulator(request.against) if request.against else None
        self.tally, self._comparison = self._read()
        self.depth = self._ours.depth
        self.binds = self.split in self.splits
        if request.split and not self.binds:
            raise BadInput(
                f"{request.trace}: no sequence is in the split {request.split!r}",
                f"Its splits: {', '.join(sorted(self.splits)[:20])}.",
            )

    def _read(self) -> tuple[Tally, Comparison]:
        chosen, others = (Tally(), Comparison()), (Tally(), Comparison())
        alone = ((sequence, None) for sequence in self._ours)
        for sequence, other in paired(self._ours, self._theirs) if self._theirs else alone:
            record = sequence.record
            split = record.split.strip().casefold()
            self.splits[split].add(len(sequence.matches), int(sequence.matches.sum()))
            self.generated += len(record.tokens) - record.gen_start
            tally, comparison = chosen if split == self.split else others
            tally.add(sequence)
            if other:
                comparison.add(sequence, other)
        return chosen if chosen[0].sequences else others

    def _simulator(self, path: Path) -> Simulator:
        kinds: set[str] = set()

        def report(flaw: Flaw) -> None:
            text = f"{path}:{flaw.line}: {flaw.problem}"
            if flaw.is_fatal:
                raise BadInput(text, "`patcher score --check` lists every flaw.")
            if flaw.kind not in kinds:
                kinds.add(flaw.kind)
                self.notes.append(text)

        return Simulator(Trace(path), report)

    def against(self) -> dict[str, Any] | None:
        if not self._theirs:
            return None
        depths = (self.depth, self._theirs.depth)
        return self._comparison.figures(self.tally, depths, self._request.seed)

    def inputs(self) -> dict[str, Any]:
        simulators = {"trace": self._ours, "against": self._theirs}
        return {key: _input(p.trace.path, p.trace.sha256) for key, p in simulators.items() if p}


def _input(path: Path, sha256: str) -> dict[str, str]:
    return {"path": str(path), "sha256": sha256}
