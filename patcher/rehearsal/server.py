"""Start a root's own API server without the card, and stop all of it again."""

import contextlib
import http.client
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from patcher.errors import BadInput, CheckFailed, Unavailable
from patcher.processes import Process, probe_port, process_group, try_lock
from patcher.progress import Progress
from patcher.rehearsal.engines import Engine
from patcher.rehearsal.replies import Reply
from patcher.rehearsal.shrink import write_shrunken
from patcher.rehearsal.small_qwen import write_small_qwen
from patcher.rehearsal.stage import Stage, best_engine, set_stage
from patcher.rehearsal.tiny_model import write_tiny_model

_GRACE_S = 5
_LONGEST_TMPDIR = 36  # vLLM's socket paths in TMPDIR must fit 107 bytes.
_OURS = ("--port", "--host")


@dataclass(frozen=True)
class Rehearsal:
    root: Path
    port: int = 0  # 0: any that is free.
    model: Path | None = None
    replies: list[Reply] = field(default_factory=list)
    device: str = "cpu"
    python: Path | None = None
    arguments: Sequence[str] = ()
    shrink: bool = False  # Serve a small copy of `model`, with random weights.
    engine: Engine | None = None  # None: the best that the tree allows.
    switches: Sequence[str] = ()  # Arguments that are given only to a tree that knows them.
    architecture: str = ""  # The shrunken model's or, without `model`, a small Qwen3.5's.
    environment: Mapping[str, str] | None = None  # The variables of an image's own launch.


@dataclass(frozen=True)
class Server:
    process: Process
    port: int
    engine: Engine

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def wait_until_ready(self) -> None:
        while not self._is_healthy():
            if self.process.poll() is not None:
                raise self._failure("before it was ready")
            time.sleep(0.1)

    def wait(self) -> None:
        """Wait for the server to end, and raise: one that ends by itself has failed."""
        self.process.wait()
        raise self._failure("by itself")

    def _failure(self, when: str) -> CheckFailed:
        status = self.process.returncode
        return CheckFailed(f"The server ended {when}, with status {status}", "See its log above.")

    def _is_healthy(self) -> bool:
        # http.client knows nothing of proxies.
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=5)
        try:
            connection.request("GET", "/health")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()


def choose_engine(plan: Rehearsal) -> Engine:
    """The engine that this plan will get. Bad usage is reported before a bad root."""
    _check(plan)
    _claim(plan.port)
    return plan.engine or best_engine(plan.root)


@contextlib.contextmanager
def rehearse(plan: Rehearsal, progress: Progress, log: IO[bytes] | None = None) -> Iterator[Server]:
    """The server, just started. Its output goes to `log`, or to standard error."""
    with staged(plan, progress) as launcher, launcher.serve(log) as server:
        yield server


@dataclass(frozen=True)
class Launcher:
    """Starts one process after another on a stage, where they share their bytecode."""

    plan: Rehearsal
    engine: Engine
    stage: Stage
    python: Path
    model: Path

    @contextlib.contextmanager
    def serve(self, log: IO[bytes] | None) -> Iterator[Server]:
        port = _claim(self.plan.port)
        last = "--host", "127.0.0.1", "--port", str(port)
        with self.run("vllm.entrypoints.openai.api_server", last, log) as process:
            yield Server(process, port, self.engine)

    def run(
        self, module: str, last: Sequence[str], log: IO[bytes] | None = None
    ) -> contextlib.AbstractContextManager[Process]:
        """Start a module of the tree that takes the engine's arguments, followed by `last`."""
        plan, stage = self.plan, self.stage
        command = [
            *(str(self.python.absolute()), "-m", module),
            *("--model", str(self.model.absolute()), "--served-model-name", "llm"),
            *(("--swap-space", "0") if stage.knows("--swap-space") else ()),
            *filter(stage.knows, plan.switches),
            *(("--dtype", "float32") if plan.device == "cpu" else ()),
            *plan.arguments,
            *last,
        ]
        return process_group(
            command,
            _GRACE_S,
            self._wait_for_group,
            env={**stage.environment(), **(plan.environment or {})},
            # What an image's launch writes under a bare name stays in the scratch folder.
            cwd=None if plan.environment is None else stage.folder,
            stdout=log or 2,
            stderr=subprocess.STDOUT,
        )

    def _wait_for_group(self) -> None:
        """Each live process holds the presence lock. The group would also count zombies."""
        with contextlib.suppress(FileNotFoundError), open(self.stage.folder / "presence") as lock:
            try_lock(lock.fileno(), _GRACE_S)


@contextlib.contextmanager
def staged(plan: Rehearsal, progress: Progress) -> Iterator[Launcher]:
    engine = choose_engine(plan)
    home = None if len(tempfile.gettempdir()) <= _LONGEST_TMPDIR else "/tmp"
    with tempfile.TemporaryDirectory(prefix="patcher-", dir=home) as name:
        folder = Path(name)
        model = _model(plan, folder / "model", progress)
        stage = set_stage(folder, plan.root, plan.device, plan.replies, plan.engine)
        progress(f"vllm {stage.vllm.version} from {stage.vllm.path}")
        if stage.transformers is None:
            progress("The root has no transformers, so the environment's is used")
        python = plan.python or stage.python(progress)
        with stage.lifeline():
            yield Launcher(plan, engine, stage, python, model)


def _model(plan: Rehearsal, scratch: Path, progress: Progress) -> Path:
    if plan.model is None and plan.architecture:
        progress(f"No --model: serving a small {plan.architecture} with random weights")
        write_small_qwen(scratch, plan.architecture)
    elif plan.model is None:
        progress("No --model: serving a tiny one with random weights")
        write_tiny_model(scratch)
    elif plan.shrink:
        write_shrunken(plan.model, scratch, progress, plan.architecture)
    else:
        return plan.model
    return scratch


def _check(plan: Rehearsal) -> None:
    if plan.shrink and plan.model is None:
        raise BadInput("--shrink needs --model DIR", "Name a folder with a Qwen3.5 config.json.")
    if plan.model and not (plan.model / "config.json").is_file():
        raise BadInput(f"--model {plan.model} is not a model's folder: it has no config.json")
    if plan.device == "cuda" and plan.python is None:
        raise BadInput(
            "--device cuda needs --python: the cached environment has torch for the CPU only",
            "Name an interpreter that has torch for CUDA and what vLLM needs.",
        )
    for argument in plan.arguments:
        if (flag := argument.partition("=")[0]) in _OURS:
            raise BadInput(
                f"{flag} can't be a server argument",
                "A rehearsal listens on 127.0.0.1, at the --port given before `--`.",
            )


def _claim(port: int) -> int:
    """Check that the port is free before the model loads, or another server could pass for ours."""
    try:
        return probe_port(port, reuse=True)
    except OSError as error:
        raise Unavailable(f"Port {port}: {error.strerror}", "Choose another --port.") from None
