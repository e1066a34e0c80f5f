"""Judge a rehearsed server and, for `--compare`, the tree as it was."""

import os
import re
import secrets
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from patcher.argv import value_of, without
from patcher.client.endpoint import parse_endpoint
from patcher.client.faults import Owner
from patcher.errors import BadInput
from patcher.image.extracting import rehearsable
from patcher.patching.detect import any_part_matches
from patcher.patching.history import History
from patcher.patching.init import init
from patcher.progress import Phase
from patcher.rehearsal.engines import Engine
from patcher.rehearsal.server import Rehearsal, choose_engine, staged
from patcher.rehearsal.traits import traits_of
from patcher.smoke.capabilities import API_KEY, missing_features, script_for
from patcher.smoke.comparison import compare
from patcher.smoke.judge import Plan, Report, judge
from patcher.smoke.launching import CACHING, as_it_was, rehearsal_for
from patcher.smoke.options import Options
from patcher.smoke.session import Server
from patcher.targets import Target

# The old tree may hang on a check that the new one passes, so it gets a multiple of that time.
_SLOWER, _LEAST_S = 10, 30
_KERNEL = re.compile(r"[\w.-]+\.so\b|ixformer[\w.]*' has no attribute '(\w+)")


def judge_rehearsal(options: Options, plan: Plan, report: Report) -> None:
    rehearsal = _scripted(options, plan, report)
    has_own_model = bool(traits_of(rehearsal.root).architectures)
    may_swap_model = has_own_model and (rehearsal.shrink or not rehearsal.model)
    plan = replace(
        plan, stops_when_down=options.compare, needs_chat=options.compare or may_swap_model
    )
    _judge(options, rehearsal, plan, report)
    kernel = _missing_kernel(report, plan.target) if may_swap_model else None
    if kernel and options.compare:
        # The log may only happen to name a kernel, while it is the patch that stops the model.
        before = _judge_before(options, rehearsal, replace(plan, chosen=()), report)
        kernel = kernel if before.never_started else None
    if kernel:
        report.needs_kernel = kernel
        report.notify(
            Phase("Smoke", f"The tree's own Qwen3.5 needs {kernel}, which runs only on the card")
        )
        report.notify("The rest is rehearsed with a tiny Llama, and without the prefix cache")
        # A runner made for a recurrent model hands any model its saved states.
        arguments = without(rehearsal.arguments, [CACHING])
        rehearsal = replace(
            rehearsal, model=None, shrink=False, architecture="", arguments=arguments
        )
        report.results, report.cause = [], []
        _judge(options, rehearsal, plan, report)
    if options.compare:
        # Where the patched tree doesn't serve, all there is to learn is whether the old one did.
        plan = replace(plan, chosen=()) if report.never_started else plan
        before = _judge_before(options, rehearsal, plan, report)
        report.comparison = compare(before.results, report.results)
        report.comparison.cause = before.cause if before.never_started else []


def require_patched(root: Path) -> None:
    with init(root, writing=False) as run:
        if History(run.root).receipt is None:
            raise BadInput(
                "--compare needs a patched tree, and this one has no receipt",
                "Run `patcher apply` first, or leave --compare out.",
            )


def _scripted(options: Options, plan: Plan, report: Report) -> Rehearsal:
    notes: list[str] = []
    rehearsal = rehearsal_for(options, notes.append)
    engine = choose_engine(rehearsal)
    if _is_scripted(options, engine):
        rehearsal = replace(rehearsal, replies=script_for(plan.suite.checks))
    report.notify(Phase("Smoke", engine.notice))
    report.engine = engine.value
    for note in notes:
        report.notify(note)
    # Anyone can read a command line, so the user's own key is not put there.
    own_key = [API_KEY, secrets.token_hex(16)] if options.api_key else []
    return replace(rehearsal, arguments=[*own_key, *rehearsal.arguments])


def _is_scripted(options: Options, engine: Engine) -> bool:
    return options.scripted or options.shrink or not options.model or engine is Engine.SCRIPTED


def _judge_before(options: Options, rehearsal: Rehearsal, plan: Plan, report: Report) -> Report:
    report.notify(Phase("Before", "the tree as it was, from the saved originals"))
    ended = (result for result in report.results if result.status != "failed")
    limits = {result.name: max(_LEAST_S, _SLOWER * result.seconds) for result in ended}
    before = Report(options, report.notify)
    with _unpatched(rehearsal.root) as root:
        old = as_it_was(rehearsal, root, report.notify)
        _judge(options, old, replace(plan, limits=limits), before, promised=rehearsal)
    return before


@contextmanager
def _unpatched(root: Path) -> Iterator[Path]:
    with init(root, writing=False) as run, rehearsable(History(run.root).vendor_tree) as copy:
        yield copy


def _judge(
    options: Options,
    rehearsal: Rehearsal,
    plan: Plan,
    report: Report,
    promised: Rehearsal | None = None,
) -> None:
    """Judge one rehearsal. With `plan.stops_when_down`, a dead or blocked server is restarted.

    The server is ours, so it may lack nothing that `promised` asks for; a real model may.
    """
    missing = missing_features(promised or rehearsal, options.shipped)
    key = os.environ.get("VLLM_API_KEY") or value_of(rehearsal.arguments, API_KEY)
    with (
        tempfile.NamedTemporaryFile(prefix="patcher-", suffix=".log") as log,
        staged(rehearsal, report.notify) as launcher,
    ):
        is_scripted = _is_scripted(options, launcher.engine)
        has_template = options.shipped and options.shipped.template is not None
        required: set[Owner] = {"server"}
        if is_scripted and not has_template:
            required.add("model")
        end = time.monotonic() + plan.wait + plan.deadline
        report.notify("Waiting for the server to start")
        while True:
            with launcher.serve(log.file) as server:
                judged = Server(
                    parse_endpoint(server.url, key),
                    log=Path(log.name),
                    no_kernels="a rehearsal's kernels are stand-ins",
                    required=required,
                    script=rehearsal.replies if is_scripted else None,
                    exit_status=server.process.poll,
                    has_engine=server.engine is Engine.REHEARSED,
                    missing=missing,
                )
                if not (left := judge(judged, plan, report)):
                    return
            report.notify(
                f"The server no longer answers after {report.results[-1].name}: restarting it"
            )
            plan = replace(plan, chosen=left, deadline=min(plan.deadline, end - time.monotonic()))


def _missing_kernel(report: Report, target: Target) -> str | None:
    """The compiled kernel that the log blames for a server that never answered."""
    for line in report.cause if report.never_started else ():
        if found := _KERNEL.search(line):
            return f"ixformer's {found[1]}" if found[1] else found[0]
        for word in re.findall(r"\w+", line):
            if any_part_matches(word, target.protect.kernels):
                return str(word)
    return None
