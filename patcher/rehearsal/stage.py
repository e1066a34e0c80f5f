"""Lay out, in a scratch folder, what a rehearsed server imports and reads."""

import contextlib
import fcntl
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec

from patcher.patching import transaction
from patcher.patching.detect import detect
from patcher.patching.init import init
from patcher.progress import Progress
from patcher.rehearsal.engines import Engine, engine_for, fits_the_kernels
from patcher.rehearsal.environment import later_python, rehearsal_python
from patcher.rehearsal.replies import Reply
from patcher.tree.filesystem import Directory
from patcher.tree.installation import Installation

_OPTIONS = ("engine/arg_utils.py", "entrypoints/openai/cli_args.py")


@dataclass(frozen=True)
class Stage:
    folder: Path
    vllm: Installation
    transformers: Installation | None  # None: the interpreter's own is used.
    has_kernels: bool  # Whether the stand-in kernels are installed.

    def knows(self, flag: str) -> bool:
        quoted = re.compile(f"['\"]{flag}['\"]".encode())
        return any(quoted.search(self.vllm.read(name)) for name in _OPTIONS)

    def python(self, progress: Progress) -> Path:
        """The cached interpreter that suits the tree."""
        if self.has_kernels:
            return rehearsal_python(progress)
        if self.transformers and self.transformers.version:
            is_older = self.transformers.version.startswith("4.")
        else:  # vLLM dropped swapping at about the time that it let transformers 5 in.
            is_older = self.knows("--swap-space")
        return later_python(4 if is_older else 5, progress)

    @contextlib.contextmanager
    def lifeline(self) -> Iterator[None]:
        """Each process on the stage waits for this lock, and ends once we let go or die."""
        with open(self.folder / "lifeline", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def environment(self) -> dict[str, str]:
        # Settings meant for another Python, or another vLLM's network, must not reach this one.
        # Without bytecode, each of the server's processes would compile everything anew.
        unwanted = ("PYTHONHOME", "PYTHONDONTWRITEBYTECODE", "VLLM_PORT", "HOST_IP")
        exempt = "127.0.0.1,localhost", os.environ.get("no_proxy"), os.environ.get("NO_PROXY")
        direct = ",".join(filter(None, exempt))
        return {
            "OMP_WAIT_POLICY": "passive",  # Spinning threads starve the server's other processes.
            **{name: value for name, value in os.environ.items() if name not in unwanted},
            "PYTHONPATH": str(self.folder / "site"),
            "PYTHONNOUSERSITE": "1",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": str(self.folder),
            "PATCHER_STAGE": str(self.folder),
            "VLLM_NO_USAGE_STATS": "1",
            "DO_NOT_TRACK": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "no_proxy": direct,
            "NO_PROXY": direct,
            "OUTLINES_CACHE_DIR": str(self.folder / "outlines"),
            "VLLM_CACHE_ROOT": str(self.folder / "cache"),
        }


def set_stage(
    folder: Path, root: Path, device: str, replies: list[Reply], engine: Engine | None = None
) -> Stage:
    """Copy vllm, transformers and the kernels' modules from the root, but not its torch.

    They are copied, so the server writes no bytecode into the root, and a later change to the
    root doesn't reach a running server.
    """
    site = folder / "site"
    standin = Path(__file__).with_name("standin")
    shutil.copytree(standin, site, ignore=shutil.ignore_patterns("__pycache__"))
    with init(root, writing=False) as run:
        transaction.refuse_if_interrupted(run.root)
        system = detect(run.root)
        vllm = system.installed("vllm")[0]
        transformers = vllm.beside("transformers")
        for installation in filter(None, (vllm, transformers)):
            _copy(run.root, installation, site / installation.package)
        # A tree may check its kernels' hashes as it starts. The stand-in refuses to load them.
        for path in system.kernels:
            name = os.path.relpath(path, os.path.dirname(vllm.path))
            if not name.startswith("..") and not (site / name).exists():
                _copy_file(run.root, path, site / name)
        engine = engine or engine_for(vllm)
        has_kernels = engine is Engine.REHEARSED or fits_the_kernels(vllm)
    settings = {"engine": engine, "kernels": has_kernels, "device": device, "replies": replies}
    (folder / "settings.json").write_bytes(msgspec.json.encode(settings))
    (folder / "presence").touch()
    return Stage(folder, vllm, transformers, has_kernels)


@contextlib.contextmanager
def vllm_of_root(root: Path) -> Iterator[Installation]:
    with init(root, writing=False) as run:
        yield detect(run.root).installed("vllm")[0]


def best_engine(root: Path) -> Engine:
    with vllm_of_root(root) as vllm:
        return engine_for(vllm)


def _copy(root: Directory, installation: Installation, destination: Path) -> None:
    for path in root.walk(installation.path):
        copy = destination / os.path.relpath(path, installation.path)
        if copy.suffix != ".so":
            _copy_file(root, path, copy)


def _copy_file(root: Directory, path: str, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    # copy2 keeps the times, so that bytecode is as fresh or as stale as in the image.
    shutil.copy2(root.host_path(root.resolve(path)), copy)
