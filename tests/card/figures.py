"""Our model's estimates, which must not fall by a tenth from those in figures.json.

To record them anew: python -m tests.card.figures
"""

import json
import tempfile
from pathlib import Path

from benchmarks.card.estimate import estimate
from benchmarks.card.pricing import Card
from benchmarks.card.recording import record
from benchmarks.card.trace import Workload
from patcher.rehearsal.sandbox import make_sandbox
from tests.card.qwen import write_config
from tests.support import patcher

RECORDED = Path(__file__).with_name("figures.json")
_ACCEPTANCE = 0.8
_WORKLOADS = {
    "2,048": Workload(2048),
    "7,800": Workload(7800),
    "131,072": Workload(131_072),
    "235,000": Workload(235_000),
    "8 x 2,048": Workload(2048, sequences=8),
    "2,048 with 2 drafts": Workload(2048, drafts=2),
    "2,100 with a screenshot": Workload(2100, image=(1920, 1080)),
}


def current_figures(root, folder):
    traces = record(root, write_config(folder), list(_WORKLOADS.values()), print)
    figures = {}
    for (name, workload), trace in zip(_WORKLOADS.items(), traces, strict=True):
        found = estimate(trace, workload, Card(), _ACCEPTANCE)
        figures[f"tokens/s at {name}"] = found.decode_tokens_per_second
        figures[f"first token seconds at {name}"] = found.first_token_seconds
    return figures


def fallen(recorded, current):
    """The figures whose speed is a tenth or more below the recorded one."""

    def kept(name):
        ratio = current[name] / recorded[name]
        return 1 / ratio if "seconds" in name else ratio

    return {name: (recorded[name], current[name]) for name in current if kept(name) <= 0.9}


def _record_anew(folder):
    make_sandbox(folder / "sandbox", kernels=False, kit=False, progress=print)
    patcher("apply", "--root", folder / "sandbox")
    RECORDED.write_text(json.dumps(current_figures(folder / "sandbox", folder), indent=2) + "\n")
    print(RECORDED.read_text())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        _record_anew(Path(scratch))
