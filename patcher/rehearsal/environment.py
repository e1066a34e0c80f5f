"""Fetch, once, the published wheels and a CPU environment with the image's versions."""

import asyncio
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from patcher.errors import Unavailable
from patcher.rehearsal import mirrors
from patcher.rehearsal.cache import Progress, cached

# conda-forge, because the package index's torch 2.1 brings 3 GB of CUDA libraries.
_CONDA_SPECS = ("python 3.10.*", "pytorch ==2.1.0 cpu_generic*", "numpy 1.26.*")
_HERE = Path(__file__).parent


def published_wheels(progress: Progress) -> Path:
    """A folder with vllm 0.6.3 and transformers 4.51.3, without their CUDA extensions."""
    pins = _HERE / "wheels.txt"

    def build(folder: Path) -> None:
        progress("Downloading the vllm and transformers wheels (200 MB, once)")
        platform = ["--python-platform", "x86_64-manylinux_2_28", "--python-version", "3.10"]
        install(pins, "--require-hashes", "--target", folder, "--python", sys.executable, *platform)
        for extension in folder.rglob("*.so"):
            extension.unlink()

    return cached("wheels", pins.read_text(), build)


def rehearsal_python(progress: Progress) -> Path:
    pins = _HERE / "environment.txt"

    def build(folder: Path) -> None:
        progress(f"Setting up the environment in {folder} (1.4 GB, once)")
        progress("1 of 2: Python 3.10 and torch 2.1, from conda-forge")
        asyncio.run(install_conda_packages(folder, _CONDA_SPECS))
        progress("2 of 2: what vLLM needs, from the package index")
        install(pins, "--python", folder / "bin/python")

    return cached("environment", repr(_CONDA_SPECS) + pins.read_text(), build) / "bin/python"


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
