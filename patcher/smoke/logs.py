"""The checks of a server's log."""

from collections.abc import Iterator

from patcher.client.logs import LogFindings
from patcher.smoke.results import Result
from patcher.targets import Log

ERRORS = "log-errors"


def log_checks(log: Log) -> list[str]:
    return [ERRORS, *(f"log-kernel-{name}" for name in log.kernels)]


def judge_log(findings: LogFindings | None, log: Log, no_kernels: str) -> Iterator[Result]:
    """`no_kernels` says why the kernels' lines are not expected, if they aren't."""
    unread = "no --log was given"
    about = "The log has no line that is known to be bad"
    if not (findings and findings.cause):
        reason = "the log is empty" if findings else unread
        yield Result(ERRORS, "skipped", about=about, reason=reason)
    elif findings.bad:
        came = "\n".join(findings.bad)
        yield Result(ERRORS, "failed", about=about, expected="no bad line in the log", came=came)
    else:
        yield Result(ERRORS, "passed", about=about)

    for name, lines in zip(log_checks(log)[1:], log.kernels.values(), strict=True):
        about = "The log shows the vendor's kernel at work"
        if no_kernels or not findings:
            yield Result(name, "skipped", about=about, reason=no_kernels if findings else unread)
        elif missing := [line for line in lines if line not in findings.seen]:
            expected = "in the log: " + "; ".join(missing)
            came = f"{len(lines) - len(missing)} of the kernel's {len(lines)} lines"
            yield Result(name, "failed", about=about, expected=expected, came=came)
        else:
            yield Result(name, "passed", about=about)
