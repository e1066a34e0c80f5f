"""Fetch, once, the published wheels and a CPU environment with the image's versions."""

import asyncio
import sys
from pathlib import Path

from patcher.downloads.cache import cached
from patcher.downloads.installing import install, install_conda_packages
from patcher.progress import Progress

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
