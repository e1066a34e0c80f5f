"""Turn `smoke`'s options into the checks to run."""

import contextlib

from patcher.errors import PatcherError
from patcher.image.container import inspected
from patcher.image.reference import ArchiveImage, LayoutImage, Reference, parse_reference
from patcher.image.rootfs import files_of
from patcher.image.stored import Access
from patcher.image.transfer import opened
from patcher.patching.detect import detect
from patcher.patching.init import init
from patcher.patching.receipt import read_receipt
from patcher.progress import Progress
from patcher.smoke.judge import Plan
from patcher.smoke.loading import choose, load_suite
from patcher.smoke.logs import log_checks
from patcher.smoke.mtp import FLOOR, Mtp
from patcher.smoke.options import Options
from patcher.smoke.suite import Suite
from patcher.speculation.agreement import NEAR_TIE
from patcher.targets import ASSUMED, GENERIC, Target, load_target


def mtp_for(options: Options) -> Mtp | None:
    if not options.mtp:
        return None
    return Mtp(
        options.mtp,
        FLOOR if options.floor is None else options.floor,
        NEAR_TIE if options.near_tie is None else options.near_tie,
        has_random_weights=options.random_weights or options.shrink,
        is_rehearsal=options.rehearse,
    )


def plan_for(options: Options, mtp: Mtp | None, progress: Progress) -> Plan:
    name = options.suite or ("patched" if options.rehearse else "default")
    suite = Suite(format=1) if mtp and not options.suite else load_suite(name)
    probes = mtp.probes if mtp else []
    target = _target(options, progress)
    names = [
        *(probe.name for probe in probes),
        *(check.name for check in suite.checks),
        *log_checks(target.log),
    ]
    return Plan(
        suite,
        target,
        chosen=choose(names, options.only, options.skip),
        required={"server", "model"} if options.strict else {"server"} if suite.strict else (),
        wait=(600 if options.url is None else 0) if options.wait is None else options.wait,
        timeout=options.timeout,
        deadline=options.deadline,
        probes=probes,
    )


def _target(options: Options, progress: Progress) -> Target:
    if options.target:
        return load_target(options.target)
    found = None
    with contextlib.suppress(PatcherError):  # A bad root or image is reported later.
        if options.root:
            with init(options.root, writing=False) as run:
                detected = detect(run.root).target
            found = None if detected.name == GENERIC else detected
        elif options.image and not options.rehearse:
            found = _patched_for(parse_reference(options.image), progress)
    return found or load_target(ASSUMED)


def _patched_for(image: Reference, progress: Progress) -> Target | None:
    if isinstance(image, ArchiveImage | LayoutImage):  # The daemon would have to load it twice.
        with opened(image, Access(progress)) as stored, files_of(stored, progress) as files:
            receipt = read_receipt(files)
    else:
        with inspected(image, progress) as found:
            receipt = found.receipt
    return receipt.its_target() if receipt else None
