"""A whole smoke test: choose the checks, reach or start the server, judge it, and report."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from patcher.errors import BadInput
from patcher.image.extracting import rehearsable
from patcher.image.reference import parse_reference
from patcher.image.rootfs import files_of
from patcher.image.starting import own_launch
from patcher.image.stored import Access, StoredImage
from patcher.image.transfer import opened
from patcher.progress import Phase
from patcher.rehearsal.shipped import shipped
from patcher.smoke.comparison import require_no_worse
from patcher.smoke.judge import Notify, OpenedImage, Report
from patcher.smoke.junit import write_junit
from patcher.smoke.launching import is_too_large
from patcher.smoke.options import Options, check_usage
from patcher.smoke.planning import mtp_for, plan_for
from patcher.smoke.rehearsing import require_patched
from patcher.smoke.results import Result, count, require_success
from patcher.smoke.servers import judge_servers


def smoke_test(options: Options, notify: Notify, unwritten: StoredImage | None = None) -> Report:
    """Raises unless the server passes. `unwritten` stands in for the image of `options`."""
    check_usage(options)
    mtp = mtp_for(options)
    plan, report = plan_for(options, mtp, notify), Report(options, notify)
    with _reporting(report), contextlib.ExitStack() as stack:
        if options.image is not None and options.rehearse:
            options = _unpack(stack, options, unwritten, notify)
        if options.compare:
            require_patched(options.root or Path("/"))
        judge_servers(options, plan, report, mtp)
    if report.comparison:
        require_no_worse(report.comparison, report.results)
    else:
        require_success(report.results)
    return report


def _unpack(
    stack: contextlib.ExitStack, options: Options, unwritten: StoredImage | None, notify: Notify
) -> Options:
    """The options with the image's tree and launch in place of the image, while `stack` is open."""
    if (image := unwritten) is None:
        reference = parse_reference(options.image or "")
        notify(Phase("Init", str(reference)))
        image = stack.enter_context(opened(reference, Access(notify)))
    files = stack.enter_context(files_of(image, notify))
    if unwritten is None:
        notify(OpenedImage(str(reference), image, files))
    options = replace(options, root=stack.enter_context(rehearsable(files)), image=None)
    if options.model and is_too_large(Path(options.model)):
        options = replace(options, shrink=True)
    if options.mtp:  # --mtp makes two launches of its own.
        return options
    try:
        launch = own_launch(image.settings, files)
    except BadInput as error:
        notify(f"{error.message}. It gets the rehearsal's own flags")
        return options
    scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="patcher-")))
    return replace(options, shipped=shipped(launch, files, options.model_folder, scratch))


@contextlib.contextmanager
def _reporting(report: Report) -> Iterator[None]:
    """However the run ends, report what was seen, and leave no earlier run's JUnit file."""
    path = report.options.junit
    try:
        junit = path.open("wb") if path else None
    except OSError as error:
        raise BadInput(f"--junit {path}: {error.strerror}") from None
    try:
        yield
    except BaseException:
        if not count(report.results)["failed"]:  # What is left must not look like a success.
            report.results.append(Result("end", "not run", reason="the run was cut short"))
        raise
    finally:
        if junit:
            with junit:
                facts = {**report.server_facts, "cause": "\n".join(report.cause)}
                write_junit(junit, report.results, facts)
        report.notify(report)
