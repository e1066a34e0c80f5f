"""The results as JUnit XML, for a CI system."""

from collections.abc import Mapping, Sequence
from typing import IO

from junitparser import Error, Failure, JUnitXml, Skipped, TestCase, TestSuite

from patcher.smoke.results import Result, count


def write_junit(file: IO[bytes], results: Sequence[Result], facts: Mapping[str, object]) -> None:
    document, suite = JUnitXml("patcher smoke"), TestSuite("patcher smoke")
    for name, value in {**facts, "scripted": str(count(results)["scripted"])}.items():
        if value:
            suite.add_property(name, str(value))
    suite.add_testcases([_case(result) for result in results])
    document.add_testsuite(suite)
    document.update_statistics()
    document.write(file)  # Not `pretty`, which would lose the line breaks in attributes.


def _case(result: Result) -> TestCase:
    """A check that wasn't run is an error, so that a run cut short doesn't look green."""
    group = "smoke.scripted" if result.status == "scripted" else "smoke"
    case = TestCase(result.name, group, result.seconds)
    if result.status == "failed":
        case.result = [failure := Failure(f"expected {result.expected}")]
        failure.text = "\n".join(f"{label}: {text}" for label, text in result.details)
    elif not result.has_passed:
        case.result = [(Skipped if result.status == "skipped" else Error)(result.reason)]
    elif result.reason:
        case.system_out = result.reason
    return case
