"""What the judge is told of a server: its address, its log, its script and its kernels."""

import os
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from patcher.argv import value_of, values_of
from patcher.client.endpoint import parse_endpoint
from patcher.errors import BadInput
from patcher.image.container import Container, RunOptions
from patcher.patching.detect import any_part_matches, detect
from patcher.patching.init import init
from patcher.rehearsal.replies import Reply
from patcher.rehearsal.server import Rehearsal
from patcher.rehearsal.shipped import Shipped
from patcher.rehearsal.stage import vllm_of_root
from patcher.smoke.features import PROBES
from patcher.smoke.launching import CACHING, REASONING, TOOLS
from patcher.smoke.session import Server
from patcher.smoke.suite import Check, Feature, Step
from patcher.tree.abilities import has_route
from patcher.tree.layout import has_v063_server

API_KEY = "--api-key"
_FLAGS: dict[Feature, str] = {"thinking": REASONING[0], "tools": TOOLS[0], "prefix-cache": CACHING}
_ROUTES: dict[Feature, str] = {"messages-api": "/v1/messages", "responses-api": "/v1/responses"}


def missing_features(rehearsal: Rehearsal, shipped: Shipped | None) -> dict[Feature, str]:
    missing = missing_from_tree(rehearsal.root) | _foreign_routes(rehearsal.root)
    for feature, flag in _FLAGS.items():
        if values_of(rehearsal.arguments, flag) is None:
            missing[feature] = f"the launch has no {flag}"
    if shipped and shipped.template is not None and "raise_exception" not in shipped.template:
        missing["raising-template"] = "the image's chat template raises nothing"
    return missing


def missing_from_tree(root: Path | None) -> dict[Feature, str]:
    if root is None:
        return {}
    with vllm_of_root(root) as vllm:
        if has_v063_server(vllm):
            return {}
        return {"early-server": f"patcher adds this only to vLLM 0.6.3, and this is {vllm.version}"}


def _foreign_routes(root: Path) -> dict[Feature, str]:
    """A rehearsal gates a build, which must not fail on a route that patcher left as it was."""
    with vllm_of_root(root) as vllm:
        return {
            overlay: f"{path} is the tree's own; for ours, apply --with {overlay}"
            for overlay, path in _ROUTES.items()
            if not vllm.has(f"_overlays/{overlay.replace('-', '_')}/__init__.py")
            and has_route(vllm, path)
        }


def why_no_kernels(root: Path | None) -> str:
    if root is None:
        return "neither --root nor --kernels says that the image has the vendor's kernels"
    with init(root, writing=False) as run:
        return "" if detect(run.root).kernels else "the image has none of the vendor's kernels"


def server_in(container: Container, run: RunOptions, key: str | None) -> Server:
    """The server in a container. Its receipt tells whether the log should show the kernels."""
    protected = container.receipt.protected if container.receipt else ()
    names = (os.path.basename(record.path) for record in protected)
    has_kernels = any(any_part_matches(name, run.target.protect.kernels) for name in names)
    key = key or container.environment.get("VLLM_API_KEY") or value_of(container.command, API_KEY)
    return Server(
        parse_endpoint(container.url, key),
        log=run.log,
        no_kernels="" if has_kernels else "no receipt in the image lists the vendor's kernels",
        exit_status=container.exit_status,
    )


def script_for(checks: Sequence[Check]) -> list[Reply]:
    """The replies that the steps `say`. The first match wins, so later turns come first."""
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
