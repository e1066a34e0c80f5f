"""What the judge is told of a server: its address, its log, its script and its kernels."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from patcher.client.endpoint import parse_endpoint
from patcher.errors import BadInput
from patcher.image.container import Container, Run
from patcher.patching.detect import any_part_matches, detect
from patcher.patching.init import init
from patcher.rehearsal.replies import Reply
from patcher.smoke.features import PROBES
from patcher.smoke.judge import Subject
from patcher.smoke.suite import Check, Step
from patcher.speculation.arguments import value_of

_KEY = "--api-key"


def why_no_kernels(root: Path | None) -> str:
    if root is None:
        return "neither --root nor --kernels says that the image has the vendor's kernels"
    with init(root, writing=False) as run:
        return "" if detect(run.root).kernels else "the image has none of the vendor's kernels"


def contained(container: Container, run: Run, key: str | None) -> Subject:
    """The image's receipt tells whether its log should show the vendor's kernels."""
    protected = container.receipt.protected if container.receipt else ()
    names = (os.path.basename(record.path) for record in protected)
    has_kernels = any(any_part_matches(name, run.target.protect.kernels) for name in names)
    key = key or container.environment.get("VLLM_API_KEY") or value_of(container.command, _KEY)
    return Subject(
        parse_endpoint(container.url, key),
        log=run.log,
        no_kernels="" if has_kernels else "no receipt in the image lists the vendor's kernels",
        exit_status=container.exit_status,
    )


def script_for(checks: Sequence[Check]) -> list[Reply]:
    """The first cue found in a prompt wins, so later turns and longer cues come first."""
    cues: dict[str, tuple[int, str, str]] = {}
    for check in (*checks, Check("needs", tuple(PROBES.values()))):
        turn = 0
        for step in chain.from_iterable(map(Step.variants, check.steps)):
            turn = turn + 1 if step.continues else 0
            if step.say is None:
                continue
            _, said, other = cues.setdefault(step.cue, (turn, step.say, check.name))
            if said != step.say:
                raise BadInput(
                    f"The checks {other!r} and {check.name!r} `say` different things to one prompt",
                    f"Both wait for {step.cue!r}. Change a question, or give one a `when`.",
                )
    order = sorted(cues, key=lambda cue: (cues[cue][0], len(cue)), reverse=True)
    return [Reply(cue, cues[cue][1]) for cue in order]
