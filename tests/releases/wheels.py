"""Published vLLM wheels, as roots."""

import shutil
import sys
from pathlib import Path

from patcher.downloads.cache import cached
from patcher.downloads.installing import install

SITE = "usr/local/lib/python3.12/site-packages"
_LINES = Path(__file__).with_name("wheels.txt").read_text().splitlines()
_PINS = {line.split()[0].removeprefix("vllm=="): line for line in _LINES if line[0] != "#"}
TOO_OLD = ("0.5.5", "0.6.2")
RELEASES = tuple(version for version in _PINS if version not in TOO_OLD)


def unpack(version, root):
    """The wheel as pip would install it, but with placeholders for its CUDA extensions."""

    def build(folder):
        pin = folder / "pin.txt"
        pin.write_text(_PINS[version])
        install(
            *(pin, "--require-hashes", "--only-binary", ":all:", "--target", folder / "site"),
            *("--python", sys.executable, "--python-version", "3.12"),
            *("--python-platform", "x86_64-manylinux_2_35"),
        )
        for extension in folder.rglob("*.so"):
            extension.write_text("A placeholder.\n")

    wheel = cached(f"vllm-{version}".replace(".", "_"), _PINS[version], build)
    for folder in (wheel / "site").glob("vllm*"):
        shutil.copytree(folder, root / SITE / folder.name)
    return root
