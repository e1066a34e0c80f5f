"""What `smoke` was asked for, and which of its options go together."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from patcher.errors import BadInput

if TYPE_CHECKING:
    from patcher.rehearsal.shipped import Shipped


@dataclasses.dataclass(frozen=True)
class Options:
    url: str | None
    image: str | None
    rehearse: bool
    root: Path | None
    model: str | None
    scripted: bool
    shrink: bool
    compare: bool
    engine: str | None
    python: Path | None
    arguments: tuple[str, ...]
    suite: str | None
    only: tuple[str, ...]
    skip: tuple[str, ...]
    strict: bool
    api_key: str | None = dataclasses.field(repr=False)
    log: Path | None
    keep_log: Path | None
    volumes: tuple[str, ...]
    variables: tuple[str, ...]
    kernels: bool
    target: str
    wait: float | None
    timeout: float
    deadline: float
    junit: Path | None
    mtp: int | None
    floor: float | None
    baseline: str | None
    near_tie: float | None
    checkpoint: Path | None
    random_weights: bool
    image_command: list[str] | None = None  # In place of the image's own.
    shipped: "Shipped | None" = None  # The launch of an image that is rehearsed.


def check_usage(options: Options) -> None:
    is_ours = options.rehearse or options.image is not None
    if (options.url is not None) == is_ours or (options.image and options.root):
        raise BadInput("Give one of --url URL, --image IMAGE and --rehearse --root DIR")
    if is_ours and (options.log or options.kernels):
        raise BadInput("--log and --kernels go with --url", "A server of ours has its log read.")
    is_container = is_ours and not options.rehearse
    if not is_container and (options.keep_log or options.volumes or options.variables):
        raise BadInput("--keep-log, --volume and --env go with --image, without --rehearse")
    arguments = options.arguments and not is_container
    if not options.rehearse and (options.python or options.scripted or arguments):
        raise BadInput("--python, --scripted and SERVER ARGS go with --rehearse")
    if (options.shrink or options.engine) and not options.rehearse:
        raise BadInput(f"--{'shrink' if options.shrink else 'engine'} goes with --rehearse")
    if options.compare and (options.mtp or not options.rehearse):
        raise BadInput("--compare goes with --rehearse, and without --mtp")
    if options.kernels and not options.log:
        raise BadInput("--kernels needs --log: only the log shows the kernels at work")
    of_mtp = (options.floor, options.baseline, options.near_tie, options.checkpoint)
    if not options.mtp and (options.random_weights or of_mtp != (None,) * len(of_mtp)):
        raise BadInput(
            "--floor, --baseline, --near-tie, --checkpoint and --random-weights go with --mtp"
        )
    if is_ours and options.baseline:
        raise BadInput("--baseline goes with --url", "A server of ours is started both ways.")
    inputs = [Path(name).resolve() for name in (options.log, options.suite) if name]
    if options.junit and options.junit.resolve() in inputs:
        raise BadInput(f"--junit would overwrite {options.junit}, which this run reads")
