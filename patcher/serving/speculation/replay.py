"""Run a patched tree's own replay command in a rehearsal."""

import json
from dataclasses import dataclass
from pathlib import Path

from patcher.engine.detect import detect
from patcher.engine.init import init
from patcher.errors import DoesNotFit, Inconclusive, by_status
from patcher.progress import Progress
from patcher.rehearsal.server import Rehearsal, launch

_MODULE = "vllm._overlays.qwen3_5_mtp.replay"


@dataclass(frozen=True)
class Replay:
    sequences: Path
    trace: Path
    count: int
    head: str | None
    deadline: float | None

    def run(self, plan: Rehearsal, progress: Progress) -> None:
        with init(plan.root, writing=False) as run:
            if not detect(run.root).installed("vllm")[0].file_of(_MODULE):
                raise DoesNotFit(f"{plan.root} lacks the overlay qwen3-5-mtp", "Run patcher apply.")
        config = {"method": "mtp", "num_speculative_tokens": self.count, "model": self.head}
        words = [
            *(str(path.absolute()) for path in (self.sequences, self.trace)),
            *("--speculative-config", json.dumps(config)),
            *(() if self.deadline is None else ("--deadline", str(self.deadline))),
        ]
        with launch(plan, _MODULE, words, progress) as process:
            status = process.wait()
        if status == Inconclusive.status:
            raise Inconclusive(f"{self.trace} is not finished", "The same command resumes it.")
        if status:
            raise by_status(status)("The replay failed", "The cause is above.")
