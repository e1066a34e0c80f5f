"""What `smoke` was asked for, and which of its options go together."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from patcher.errors import BadInput

if TYPE_CHECKING:
    from patcher.rehearsal.shipped import Shipped


@dataclasses.dataclass(frozen=True)
class Options:
    url: str | None = None
    image: str | None = None
    rehearse: bool = False
    root: Path | None = None
    model: str | None = None
    scripted: bool = False
    shrink: bool = False
    compare: bool = False
    engine: str | None = None
    python: Path | None = None
    arguments: tuple[str, ...] = ()
    suite: str | None = None
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    strict: bool = False
    api_key: str | None = dataclasses.field(default=None, repr=False)
    log: Path | None = None
    keep_log: Path | None = None
    volumes: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    kernels: bool = False
    target: str = ""
    wait: float | None = None
    timeout: float = 300
    deadline: float = 3600
    junit: Path | None = None
    mtp: int | None = None
    floor: float | None = None
    baseline: str | None = None
    near_tie: float | None = None
    checkpoint: Path | None = None
    random_weights: bool = False
    image_command: list[str] | None = None  # In place of the image's own.
    shipped: "Shipped | None" = None  # The launch of an image that is rehearsed.

    @property
    def model_folder(self) -> Path | None:
        return Path(self.model) if self.model else None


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
