"""The servers that `smoke` judges: one that is given, a container, or a rehearsal."""

from dataclasses import replace

from patcher.client.endpoint import parse_endpoint
from patcher.errors import BadInput
from patcher.image.container import RunOptions, inspected, new_log, started
from patcher.image.reference import parse_reference
from patcher.progress import Phase, Progress
from patcher.rehearsal.engines import Engine, no_engine
from patcher.rehearsal.server import choose_engine
from patcher.smoke.capabilities import missing_from_tree, server_in, why_no_kernels
from patcher.smoke.judge import Plan, Report, StartedContainer, judge
from patcher.smoke.launching import plain_rehearsal
from patcher.smoke.mtp import BASELINE, Mtp
from patcher.smoke.mtp_launch import Launches, depth_of, launches
from patcher.smoke.options import Options
from patcher.smoke.rehearsing import judge_rehearsal
from patcher.smoke.session import Server
from patcher.speculation.flags import RECENT
from patcher.speculation.sources import syntax_of_image, syntax_of_root
from patcher.targets import Target


def judge_servers(options: Options, plan: Plan, report: Report, mtp: Mtp | None = None) -> None:
    """For a rehearsal, an image must have been unpacked into `options.root`."""
    if mtp:
        _judge_mtp(options, plan, report, mtp)
    elif options.rehearse:
        judge_rehearsal(options, plan, report)
    elif options.url is None:
        _judge_container(options, plan, report)
    else:
        endpoint = parse_endpoint(options.url, options.api_key)
        no_kernels = "" if options.kernels else why_no_kernels(options.root)
        missing = missing_from_tree(options.root)
        report.notify(Phase("Smoke", "a running server"))
        server = Server(endpoint, options.model, options.log, no_kernels, missing=missing)
        judge(server, plan, report)


def _judge_mtp(options: Options, plan: Plan, report: Report, mtp: Mtp) -> None:
    launches = _launches(report.notify, options, plan.target, mtp.tokens)
    if options.url is None:
        checkpoint = options.checkpoint or launches.head or options.model_folder
        mtp.depth = depth_of(checkpoint, options.rehearse)
        options = replace(options, image_command=launches.command)
        plain = replace(options, arguments=launches.baseline)
        options = replace(options, arguments=launches.speculating)
    else:
        if options.baseline is not None:  # An empty URL, from an unset variable, is refused.
            parse_endpoint(options.baseline, None, "--baseline")
        mtp.depth = depth_of(options.checkpoint, must_be_here=bool(options.checkpoint))
        plain = replace(options, url=options.baseline, log=None)
    if options.rehearse and choose_engine(plain_rehearsal(options)) is Engine.SCRIPTED:
        raise no_engine("--mtp")
    try:
        if options.url is None or options.baseline:
            judge_servers(plain, replace(plan, chosen={BASELINE}, probes=[mtp.recording]), report)
        if all(result.status == "passed" for result in report.results):
            judge_servers(options, plan, report)
    finally:
        report.mtp = mtp.facts


def _launches(notify: Progress, options: Options, target: Target, tokens: int) -> Launches:
    """The launches with and without speculation. Raises if the tree has no MTP."""
    if options.image:
        with inspected(reference := parse_reference(options.image), notify) as image:
            syntax = syntax_of_image(image, str(reference), target)
        return launches(syntax, tokens, options.arguments, image.settings.cmd or ())
    syntax = syntax_of_root(options.root) if options.root else RECENT
    return launches(syntax, tokens, options.arguments)


def _judge_container(options: Options, plan: Plan, report: Report) -> None:
    image = parse_reference(options.image or "")
    if not all("=" in variable for variable in options.variables):
        raise BadInput("--env takes NAME=VALUE")
    run = RunOptions(
        image,
        plan.target,
        options.keep_log or new_log(),
        options.model_folder,
        options.arguments,
        options.image_command,
        environment=dict(variable.partition("=")[::2] for variable in options.variables),
        volumes=options.volumes,
    )
    report.notify(Phase("Smoke", str(image)))
    with started(run, report.notify) as container:
        report.container = StartedContainer(str(image), container.devices, run.log)
        report.notify(f"Waiting for the server to start. Its log is kept in {run.log}")
        judge(server_in(container, run, options.api_key), plan, report)
