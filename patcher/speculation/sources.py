"""Reach the source of a root's or an image's vLLM, without running it."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from patcher.image.container import InspectedImage
from patcher.rehearsal.stage import vllm_of_root
from patcher.speculation.flags import RECENT, FlagSyntax
from patcher.targets import Target

_PREFIXES = ("/usr/local", "/usr", "/opt/venv", "/opt/conda")
_USUAL_SITES = [
    f"{prefix}/lib/python3.{minor}/{kind}-packages"
    for prefix in _PREFIXES
    for minor in range(14, 8, -1)
    for kind in ("site", "dist")
]


def syntax_of_root(root: Path) -> FlagSyntax:
    with vllm_of_root(root) as vllm:
        return FlagSyntax.of_source(f"vllm {vllm.version} in {root}", vllm.read)


def syntax_of_image(image: InspectedImage, name: str, target: Target) -> FlagSyntax:
    """Read the syntax from an image's vLLM. One in an unusual place is taken to be recent."""
    installations = image.receipt.installations if image.receipt else ()
    patched = [found.path for found in installations if found.package == "vllm"]
    search_path = image.settings.environment.get("PYTHONPATH", "").split(":")
    sites = filter(None, (*search_path, *target.python.sites, *_USUAL_SITES))
    folders = (*patched, *(f"{site}/vllm" for site in sites))
    folder = next((it for it in folders if image.read(f"{it}/__init__.py") is not None), None)
    if folder is None:
        return RECENT
    return FlagSyntax.of_source(
        f"vllm in {name}", lambda file: image.read(f"{folder}/{file}") or b""
    )


def vllm_of_python(python: str, environment: Mapping[str, str]) -> Path | None:
    """The folder that the interpreter would import, found without importing it."""
    locate = "import importlib.util as u; print(); print(u.find_spec('vllm').origin)"
    ran = subprocess.run([python, "-c", locate], env=environment, capture_output=True, text=True)
    origin = Path(ran.stdout.strip().rpartition("\n")[2])
    return origin.parent if ran.returncode == 0 and origin.is_file() else None
