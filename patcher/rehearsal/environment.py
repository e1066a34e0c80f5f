"""Fetch, once, the published wheels and the CPU environments that trees run in."""

import asyncio
import subprocess
import sys
from pathlib import Path

from patcher.downloads.cache import cached
from patcher.downloads.installing import install, install_conda_packages
from patcher.progress import Progress

# conda-forge, because the package index's torch 2.1 brings 3 GB of CUDA libraries.
_CONDA_SPECS = ("python 3.10.*", "pytorch ==2.1.0 cpu_generic*", "numpy 1.26.*")
_RECENT_SPECS = ("python 3.12.*", "pytorch 2.13.* cpu*", "transformers 5.17.*", "pillow")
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


def recent_torch(progress: Progress) -> Path:
    """An interpreter with a recent torch for the CPU, and transformers 5."""

    def build(folder: Path) -> None:
        progress(f"Setting up Python 3.12 and torch 2.13 in {folder} (1.8 GB, once)")
        asyncio.run(install_conda_packages(folder, _RECENT_SPECS))

    return cached("reference", repr(_RECENT_SPECS), build) / "bin/python"


def later_python(transformers: int, progress: Progress) -> Path:
    """The interpreter for releases after 0.6.3: a venv on top of `recent_torch`."""
    base, pins = recent_torch(progress), _HERE / f"transformers-{transformers}.txt"

    def build(folder: Path) -> None:
        progress(f"Setting up what vLLM needs with transformers {transformers} in {folder} (once)")
        venv = ("-m", "venv", "--system-site-packages", "--without-pip")
        subprocess.run([base, *venv, folder], check=True)
        install(pins, "--python", folder / "bin/python")

    return cached(pins.stem, f"{base}\n{pins.read_text()}", build) / "bin/python"
