"""Make a root laid out like the BI-V100 image, from published wheels."""

import os
import shutil
import tempfile
from pathlib import Path

from patcher.edits import State, edit_source
from patcher.errors import BadInput, DoesNotFit
from patcher.progress import Progress
from patcher.rehearsal.corex_edits import EDITS, VENDOR_MODELS
from patcher.rehearsal.environment import published_wheels
from patcher.rehearsal.kit import run_kit

SDK = "usr/local/corex-3.2.3"
VENDOR_SITE = f"{SDK}/lib64/python3/dist-packages"
PYTHON_SITE = "usr/local/lib/python3.10/site-packages"

_VERSIONS = {
    "vllm": "0.6.3+corex.3.2.3",
    "torch": "2.1.0+corex.3.2.3",
    "ixformer": "0.4.0+corex.3.2.3",
    "triton": "2.3.1",
}
_NOTICE = "A placeholder made by `patcher sandbox`. It is not the vendor's, and computes nothing."
_PYTHON_3_10 = (3439).to_bytes(2, "little") + b"\r\n"


def make_sandbox(
    destination: Path, *, kernels: bool, progress: Progress, kit: bool = False
) -> None:
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise BadInput(f"{destination} exists and is not an empty folder", "Name a new one.")
    wheels = published_wheels(progress)
    destination.mkdir(parents=True, exist_ok=True)
    # Built aside, so that a run that fails leaves nothing that passes for a sandbox.
    with tempfile.TemporaryDirectory(dir=destination) as scratch:
        root = Path(scratch)
        _lay_out(root, wheels)
        _take_on_differences(root / VENDOR_SITE / "vllm")
        if kernels or kit:
            _add_kernels(root)
        if kit:
            run_kit(root / VENDOR_SITE / "vllm", root / PYTHON_SITE / "transformers", _NOTICE)
        os.rename(root / "usr", destination / "usr")


def _lay_out(root: Path, wheels: Path) -> None:
    site = root / VENDOR_SITE
    unwanted = shutil.ignore_patterns("__pycache__", "vllm_flash_attn")
    shutil.copytree(wheels / "vllm", site / "vllm", ignore=unwanted)
    for folder in wheels.glob("transformers*"):
        shutil.copytree(folder, root / PYTHON_SITE / folder.name, ignore=unwanted)
    (root / "usr/local/corex").symlink_to("corex-3.2.3")
    (root / SDK / "lib").symlink_to("lib64")

    for name, version in _VERSIONS.items():
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
        _write(site / f"{name}-{version}.dist-info/METADATA", metadata)
        if name != "vllm":
            refusal = f"raise ModuleNotFoundError({_NOTICE!r}, name={name!r})\n"
            _write(site / name / "__init__.py", refusal)
    _write(site / "ixformer/libixformer.so", f"{_NOTICE}\n")


def _take_on_differences(vllm: Path) -> None:
    for name, edits in EDITS.items():
        source, outcomes = edit_source((vllm / name).read_bytes(), edits, name)
        for outcome in outcomes:
            if outcome.state is not State.APPLICABLE:
                raise DoesNotFit(
                    f"The cached wheel's {name} is not as published\n{outcome.problem}",
                    "Remove the `wheels-*` folder from patcher's cache.",
                )
        (vllm / name).write_bytes(source)
    _write(vllm / "version.py", '__version__ = "0.6.3"\n__version_tuple__ = (0, 6, 3)\n')
    for name, module in VENDOR_MODELS.items():
        _write(vllm / f"model_executor/models/{module}.py", _placeholder_model(name))

    registry = vllm / "model_executor/models/registry.py"
    registry.write_bytes(registry.read_bytes().rstrip())
    for source_file in (registry, vllm / "entrypoints/openai/api_server.py"):
        _leave_stale_bytecode(source_file)


def _leave_stale_bytecode(source: Path) -> None:
    """Write a .pyc that Python ignores, as the image has: its time and size are wrong."""
    cache = source.parent / "__pycache__" / f"{source.stem}.cpython-310.pyc"
    cache.parent.mkdir(exist_ok=True)
    cache.write_bytes(_PYTHON_3_10 + bytes(12) + _NOTICE.encode())


def _add_kernels(root: Path) -> None:
    models = root / VENDOR_SITE / "vllm/model_executor/models"
    _write(models / "qwen3_5.py", _placeholder_model("Qwen3_5ForCausalLM", "Qwen3_5MoeForCausalLM"))
    for kernel in ("gdn", "moe", "fa2"):
        _write(models / f"corex_{kernel}.py", f'"""{_NOTICE}"""\n')
        _write(root / SDK / f"lib64/libcorex_{kernel}.so", f"{_NOTICE}\n")


def _placeholder_model(*names: str) -> str:
    template = Path(__file__).with_name("placeholder_model.py.txt").read_text()
    classes = "".join(f"\n\nclass {name}(_Placeholder):\n    pass\n" for name in names)
    return f'"""{_NOTICE}"""\n\n{template}{classes}'


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
