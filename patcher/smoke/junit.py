"""The results as JUnit XML, for a CI system."""

from collections.abc import Mapping, Sequence
from xml.etree import ElementTree

from patcher.smoke.results import Result, count


def as_junit(results: Sequence[Result], properties: Mapping[str, str]) -> bytes:
    """A check that wasn't run is an error, so that a run cut short doesn't look green."""
    counts = count(results)
    totals = {
        "name": "patcher smoke",
        "tests": str(len(results)),
        "failures": str(counts["failed"]),
        "errors": str(counts["not run"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
    document = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(document, "testsuite", totals)
    table = ElementTree.SubElement(suite, "properties")
    for name, value in {**properties, "scripted": str(counts["scripted"])}.items():
        ElementTree.SubElement(table, "property", name=name, value=value)
    suite.extend(map(_case, results))
    ElementTree.indent(document)
    xml: bytes = ElementTree.tostring(document, "utf-8", xml_declaration=True)
    return xml + b"\n"


def _case(result: Result) -> ElementTree.Element:
    group = "smoke.scripted" if result.status == "scripted" else "smoke"
    case = ElementTree.Element(
        "testcase", name=result.name, classname=group, time=f"{result.seconds:.3f}"
    )
    if result.status == "failed":
        failure = ElementTree.SubElement(case, "failure", message=f"expected {result.expected}")
        failure.text = "\n".join(f"{label}: {text}" for label, text in result.details)
    elif result.status in ("skipped", "not run"):
        tag = "skipped" if result.status == "skipped" else "error"
        ElementTree.SubElement(case, tag, message=result.reason)
    elif result.reason:
        ElementTree.SubElement(case, "system-out").text = result.reason
    return case
