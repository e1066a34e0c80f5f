"""Turn `smoke`'s options into the checks to run."""

import contextlib
import dataclasses

from patcher.engine.detect import detect
from patcher.engine.init import init
from patcher.errors import PatcherError
from patcher.serving.smoke.judge import Plan
from patcher.serving.smoke.loading import choose, load_suite
from patcher.serving.smoke.logs import log_checks
from patcher.serving.smoke.mtp import FLOOR, Mtp
from patcher.serving.smoke.options import Options
from patcher.serving.smoke.suite import Suite
from patcher.serving.speculation.agreement import NEAR_TIE
from patcher.targets import GENERIC, load_target

_USUAL_TARGET = "corex"  # Where no tree names a vendor.


def with_target(options: Options) -> Options:
    found = GENERIC
    if options.root and not options.target:
        with contextlib.suppress(PatcherError), init(options.root, writing=False) as run:
            found = detect(run.root).target.name  # What is wrong with the root is told later.
    usual = _USUAL_TARGET if found == GENERIC else found
    return dataclasses.replace(options, target=options.target or usual)


def mtp_for(options: Options) -> Mtp | None:
    if not options.mtp:
        return None
    return Mtp(
        options.mtp,
        FLOOR if options.floor is None else options.floor,
        NEAR_TIE if options.near_tie is None else options.near_tie,
        is_noise=options.random_weights or options.shrink,
        is_rehearsal=options.rehearse,
    )


def plan_for(options: Options, mtp: Mtp | None) -> Plan:
    name = options.suite or ("patched" if options.rehearse else "default")
    suite = Suite(format=1) if mtp and not options.suite else load_suite(name)
    probes = mtp.probes if mtp else []
    lines = load_target(options.target).log
    names = [
        *(probe.name for probe in probes),
        *(check.name for check in suite.checks),
        *log_checks(lines),
    ]
    return Plan(
        suite,
        lines,
        chosen=choose(names, options.only, options.skip),
        required={"server", "model"} if options.strict else {"server"} if suite.strict else (),
        wait=(600 if options.url is None else 0) if options.wait is None else options.wait,
        timeout=options.timeout,
        deadline=options.deadline,
        probes=probes,
    )
