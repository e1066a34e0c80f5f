from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from patcher.cli.common import Console, console, json_option, root_option
from patcher.cli.phases import show_detect, show_init, show_verify, verdict
from patcher.engine.detect import Image
from patcher.engine.init import init
from patcher.engine.report import Check
from patcher.engine.survey import outline
from patcher.engine.verify import open_patched, verify
from patcher.errors import BadInput, CheckFailed, DoesNotFit
from patcher.tree.filesystem import Directory

if TYPE_CHECKING:
    from patcher.serving.launch import LaunchCheck


@click.command("verify")
@root_option
@click.option(
    "--import", "load", is_flag=True, help="Also load the patched modules in the image's Python."
)
@click.option(
    "--python",
    type=click.Path(exists=True, dir_okay=False, executable=True, path_type=Path),
    help="Load them in this interpreter instead. Implies --import.",
)
@click.option(
    "--launch",
    "launch_file",
    type=click.Path(path_type=Path, allow_dash=True),
    metavar="FILE",
    help="Also check the server's command line, or a computility-run.yaml, against the tree.",
)
@click.option(
    "--model",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="With --launch, also check this model's config, template and weight files.",
)
@json_option
def command(
    root: Path,
    load: bool,
    python: Path | None,
    launch_file: Path | None,
    model: Path | None,
    as_json: bool,
) -> None:
    """Check a patched tree against its receipt, and a launch against the tree."""
    with console(as_json) as out, init(root, writing=False) as run:
        if model and not launch_file:
            raise BadInput("--model needs --launch", "Give the launch that will serve the model.")
        if model and not model.is_dir():
            raise BadInput(f"--model {model} is not a folder", "Give the one with config.json.")
        if launch_file is None:
            show_init(out, run)
            _, checks = _verify_patch(out, run.root, load, python)
            out.conclude(f"The patch is {verdict(checks)}.", "green")
            return

        from patcher.serving.launch import check_launch, read_launch

        launch = read_launch(launch_file)
        show_init(out, run)
        failure, target, checks = None, None, []
        try:
            image, checks = _verify_patch(out, run.root, load, python)
            target = image.target
        except CheckFailed as error:  # What is wrong with the launch is still worth knowing.
            failure = error
        try:
            findings = check_launch(launch, run.root, model, target)
        except DoesNotFit as error:
            raise failure or CheckFailed(error.message, error.hint) from None
        _show_launch(out, launch.source, findings)
        if failure := failure or _launch_failure(findings):
            raise failure
        out.conclude(f"The patch is {verdict(checks)}. {_launch_verdict(findings)}", "green")


def _verify_patch(
    out: Console, root: Directory, load: bool, python: Path | None
) -> tuple[Image, list[Check]]:
    image, receipt = open_patched(root)
    show_detect(out, outline(image))
    checks = verify(image, receipt)
    if load or python:
        from patcher.engine.loading import check_loading

        checks.append(check_loading(root, image, receipt, python))
    show_verify(out, checks)
    return image, checks


def _show_launch(out: Console, source: str, checks: "list[LaunchCheck]") -> None:
    out.result["launch"] = source
    out.result.setdefault("checks", []).extend(map(_as_json, checks))
    out.phase("Launch", source)
    doubts: dict[str, dict[str, None]] = {}
    for check in checks:
        if check.passed or check.faults:
            total = check.passed + len(check.faults) + len(check.warnings)
            count = f"{check.passed} of {total}" if total > check.passed else str(total)
            out.item(check.status, f"{count} {check.what}", "red" if check.faults else "green")
        for label, colour, findings in (
            ("fault", "red", check.faults),
            ("warning", "yellow", check.warnings),
        ):
            for finding in findings:
                out.item(f"  {label}", f"{finding.file}: {finding.problem}", colour)
                out.item("", finding.hint)
        for item in check.unchecked:
            doubts.setdefault(item.reason, {})[item.subject] = None
    for reason, subjects in doubts.items():
        out.item("not checked", f"{', '.join(subjects)}: {reason}", "yellow")


def _as_json(check: "LaunchCheck") -> dict[str, Any]:
    return {
        "name": check.name,
        "status": check.status,
        "passed": check.passed,
        "faults": [{"problem": item.problem, **item._asdict()} for item in check.faults],
        "warnings": [{"problem": item.problem, **item._asdict()} for item in check.warnings],
        "not_checked": [
            {"file": item.file, "problem": f"{item.subject}: {item.reason}"}
            for item in dict.fromkeys(check.unchecked)
        ],
    }


def _launch_failure(checks: "list[LaunchCheck]") -> CheckFailed | None:
    faults = [fault for check in checks for fault in check.faults]
    if not faults:
        return None
    first, more = faults[0], f" (and {len(faults) - 1} more, above)" if len(faults) > 1 else ""
    return CheckFailed(f"The launch would fail: {first.file}: {first.problem}{more}", first.hint)


def _launch_verdict(checks: "list[LaunchCheck]") -> str:
    count = sum(len(check.warnings) for check in checks)
    warnings = f", with {count} warning{'s' * (count > 1)}" if count else ""
    partly = " in what could be checked" if any(check.unchecked for check in checks) else ""
    return f"The launch shows no fault{partly}{warnings}; it was not run."
