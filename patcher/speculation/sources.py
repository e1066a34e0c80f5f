"""Reach the source of a root's or an image's vLLM, without running it."""

import contextlib
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from patcher.image.container import created, file_in, receipt_in
from patcher.patching.detect import detect
from patcher.patching.init import init
from patcher.speculation.dialect import RECENT, Dialect
from patcher.targets import Target
from patcher.tree.installation import Installation

if TYPE_CHECKING:
    from docker import APIClient

_PREFIXES = ("/usr/local", "/usr", "/opt/venv", "/opt/conda")
_USUAL_SITES = [
    f"{prefix}/lib/python3.{minor}/{kind}-packages"
    for prefix in _PREFIXES
    for minor in range(14, 8, -1)
    for kind in ("site", "dist")
]


@contextlib.contextmanager
def vllm_of_root(root: Path) -> Iterator[Installation]:
    with init(root, writing=False) as run:
        yield detect(run.root).installed("vllm")[0]


def dialect_of_root(root: Path) -> Dialect:
    with vllm_of_root(root) as vllm:
        return Dialect.of_source(f"vllm {vllm.version} in {root}", vllm.read)


def dialect_in_image(
    client: "APIClient", image: dict[str, Any], name: str, target: Target
) -> Dialect:
    """`image` is the engine's description. A vLLM in an unusual place is taken for a recent one."""
    with created(client, image["Id"], entrypoint=["true"]) as container:
        receipt = receipt_in(client, container)
        patched = [i.path for i in receipt.installations if i.package == "vllm"] if receipt else []
        variables = dict(pair.partition("=")[::2] for pair in image["Config"].get("Env") or ())
        sites = (*variables.get("PYTHONPATH", "").split(":"), *target.python.sites, *_USUAL_SITES)
        for folder in (*patched, *(f"{site}/vllm" for site in sites if site)):
            if file_in(client, container, f"{folder}/__init__.py") is not None:
                break
        else:
            return RECENT
        return Dialect.of_source(
            f"vllm in {name}", lambda file: file_in(client, container, f"{folder}/{file}") or b""
        )


def vllm_of_python(python: str, environment: Mapping[str, str]) -> Path | None:
    """The folder that the interpreter would import, found without importing it."""
    locate = "import importlib.util as u; print(); print(u.find_spec('vllm').origin)"
    ran = subprocess.run([python, "-c", locate], env=environment, capture_output=True, text=True)
    origin = Path(ran.stdout.strip().rpartition("\n")[2])
    return origin.parent if ran.returncode == 0 and origin.is_file() else None
