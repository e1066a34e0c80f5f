"""A patch kit of our own, for a sandbox: it leaves the kinds of difference that real kits do.

It works as they do, too. It copies `files/` over the tree, and replaces text in what is there.
"""

import hashlib
import json
from pathlib import Path

from patcher.errors import DoesNotFit
from patcher.rehearsal.kit.changes import TRANSFORMERS, VLLM, Changes

_FILES = Path(__file__).with_name("files")
_KERNELS = ("corex_gdn_decode.so", "corex_moe_route.so")
_WITH_CRLF = ("entrypoints/openai", "reasoning")


def run_kit(vllm: Path, transformers: Path, notice: str) -> None:
    for package, changes in ((vllm, VLLM), (transformers, TRANSFORMERS)):
        _copy_files(package)
        _change(package, changes)
    for name in _KERNELS:
        (vllm / name).write_text(f"{notice}\n")
    digests = {name: hashlib.sha256((vllm / name).read_bytes()).hexdigest() for name in _KERNELS}
    (vllm / "kit_kernels.json").write_text(json.dumps(digests))
    for file in (file for folder in _WITH_CRLF for file in (vllm / folder).glob("*.py")):
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))


def _copy_files(package: Path) -> None:
    for template in (_FILES / package.name).rglob("*.py.txt"):
        file = package / template.relative_to(_FILES / package.name).with_suffix("")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(template.read_bytes())


def _change(package: Path, changes: Changes) -> None:
    for name, pairs in changes.items():
        text = (package / name).read_text(encoding="utf-8")
        for old, new in pairs:
            if old not in text:
                raise DoesNotFit(
                    f"The cached wheel's {name} is not as published: it lacks {old!r}",
                    "Remove the `wheels-*` folder from patcher's cache.",
                )
            text = text.replace(old, new.replace("{}", old)) if old else f"{text}\n{new}"
        (package / name).write_text(text, encoding="utf-8")
