"""Install pinned wheels with uv, and conda-forge's packages with rattler."""

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from patcher.downloads import mirrors
from patcher.errors import Unavailable


def install(pins: Path, *options: str | Path) -> None:
    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", "install", "--no-deps", "--no-cache", "-r", pins, *options]
    # A terminal gets uv's progress bars; a log gets only its errors.
    command += [] if sys.stderr.isatty() else ["--quiet"]
    if subprocess.run(command, env=mirrors.uv_environment(), stdout=2).returncode:
        raise Unavailable(
            "The packages could not be installed; the reason is above",
            "Behind a mirror, set PIP_INDEX_URL or pip's index-url. Offline, copy a filled cache "
            "to the same path, and name it in PATCHER_CACHE.",
        )


async def install_conda_packages(prefix: Path, specs: Sequence[str]) -> None:
    import rattler

    channel = mirrors.conda_forge()
    show = sys.stderr.isatty()
    with tempfile.TemporaryDirectory(dir=prefix) as downloads:
        try:
            records = await rattler.solve(
                [channel],
                specs,
                gateway=rattler.Gateway(cache_dir=Path(downloads, "index"), show_progress=show),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(records, prefix, Path(downloads, "packages"), show_progress=show)
        except Exception as error:  # rattler's errors have no common base.
            raise Unavailable(
                f"conda-forge's packages could not be installed: {error}",
                "Behind a mirror, put its conda-forge URL in PATCHER_CONDA_CHANNEL. Or bring "
                "your own interpreter with --python.",
            ) from None
