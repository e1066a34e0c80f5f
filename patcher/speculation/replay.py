"""Run a patched tree's own replay command: on this machine's installation, or in a rehearsal."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from patcher.errors import DoesNotFit, Inconclusive, Unavailable, by_status
from patcher.processes import process_group
from patcher.progress import Progress
from patcher.rehearsal.engines import Engine
from patcher.rehearsal.server import Rehearsal, staged
from patcher.rehearsal.stage import vllm_of_root
from patcher.speculation.sources import vllm_of_python

_MODULE = "vllm._overlays.qwen3_5_mtp.replay"
_GRACE_S = 10


@dataclass(frozen=True)
class Replay:
    sequences: Path
    trace: Path
    count: int
    head: str | None
    deadline: float | None

    def run(
        self, python: Path | None, model: Path, arguments: Sequence[str], progress: Progress
    ) -> None:
        """Replay with the vLLM that the interpreter imports, on its own kernels and cards."""
        program = str(python.absolute()) if python else shutil.which("python3") or "python3"
        vllm = vllm_of_python(program, os.environ)
        if vllm is None:
            hint = "Name vLLM's interpreter with --python, or rehearse with --root DIR."
            raise Unavailable(f"{program} has no vllm", hint)
        if not vllm.joinpath(*_MODULE.split(".")[1:]).is_dir():
            raise _unpatched(vllm)
        progress(f"vllm from {vllm}")
        command = [program, "-m", _MODULE, "--model", str(model), *arguments, *self._words()]
        # A worker that outlived the engine would hold its card, so the whole group is ended.
        with process_group(command, _GRACE_S, stdout=2) as process:
            self._conclude(process.wait())

    def rehearse(self, plan: Rehearsal, arguments: Sequence[str], progress: Progress) -> None:
        plan = replace(plan, arguments=arguments, engine=Engine.REHEARSED)
        with vllm_of_root(plan.root) as vllm:
            if not vllm.file_of(_MODULE):
                raise _unpatched(plan.root)
        with staged(plan, progress) as launcher, launcher.run(_MODULE, self._words()) as process:
            self._conclude(process.wait())

    def _words(self) -> list[str]:
        config = {"method": "mtp", "num_speculative_tokens": self.count, "model": self.head}
        return [
            *("--speculative-config", json.dumps(config)),
            *(() if self.deadline is None else ("--deadline", str(self.deadline))),
            # The files follow a flag of one value, since a flag of several would consume them.
            *(str(path.absolute()) for path in (self.sequences, self.trace)),
        ]

    def _conclude(self, status: int) -> None:
        if status == Inconclusive.status:
            raise Inconclusive(f"{self.trace} is not finished", "The same command resumes it.")
        if status:
            raise by_status(status)("The replay failed", "The cause is above.")


def _unpatched(place: Path) -> DoesNotFit:
    return DoesNotFit(f"{place} lacks the overlay qwen3-5-mtp", "Run patcher apply.")
