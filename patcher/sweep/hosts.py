"""Where servers run: as a local command, in a container, or in a rehearsal."""

import os
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path

from patcher.argv import values_of
from patcher.errors import BadInput, Unavailable
from patcher.image import cards
from patcher.image.container import inspected
from patcher.image.reference import parse_reference
from patcher.image.streams import sha256_of
from patcher.progress import Progress
from patcher.rehearsal.engines import Engine, engine_for, no_engine
from patcher.rehearsal.stage import vllm_of_root
from patcher.speculation.flags import FlagSyntax
from patcher.speculation.sources import syntax_of_image, vllm_of_python
from patcher.sweep.plan import Server, as_strings
from patcher.sweep.processes import Command
from patcher.targets import ASSUMED, Target, load_target

_API_SERVER = ("python3", "-m", "vllm.entrypoints.openai.api_server")
_MODEL = "{model}"
_SHELLS = ("sh", "bash", "dash")


class Host(ABC):
    target: Target
    syntax: FlagSyntax
    identity: str  # Changes when this vLLM does.
    program: list[str]  # The start of every command. A plan may remove its flags.

    def path(self, model: str) -> str:
        """The model's path, as the server sees it."""
        return model

    def cleanup(self, name: str) -> list[str]:
        return []

    @abstractmethod
    def command(
        self, words: list[str], environment: Mapping[str, str], port: int | None, name: str | None
    ) -> Command:
        """Without a port and a name, the command is for the user to run."""


class LocalHost(Host):
    def __init__(self, server: Server) -> None:
        self.target = load_target(server.target or ASSUMED)
        words = as_strings(server.command) or list(_API_SERVER)
        environment = os.environ | {name: str(v) for name, v in server.environment.items()}
        if not (program := shutil.which(words[0], path=environment.get("PATH"))):
            raise Unavailable(f"`server.command`: there is no program {words[0]!r}")
        self.program = _with_model(words, server.model)
        if vllm := _locate(Path(program), words, environment):
            self.syntax = FlagSyntax.of_source(str(vllm), lambda name: _content(vllm / name))
            self.identity = sha256_of(map(_content, sorted(vllm.rglob("*.py"))))
        else:
            self.syntax = _ask_for_help(words, environment)
            self.identity = f"{self.syntax.has_config} {self.syntax.has_separate}"

    def command(
        self, words: list[str], environment: Mapping[str, str], port: int | None, name: str | None
    ) -> Command:
        return Command([*words, *_address(port)], environment)


class ContainerHost(Host):
    """Runs servers through the `docker` command, so that what is printed is what runs."""

    def __init__(self, server: Server, models: Sequence[str], progress: Progress) -> None:
        if not shutil.which("docker"):
            raise Unavailable("A sweep of an image needs the `docker` command")
        reference = parse_reference(server.image or "")
        with inspected(reference, progress) as image:
            patched_for = (
                image.receipt.its_target() if image.receipt and not server.target else None
            )
            self.target = patched_for or load_target(server.target or ASSUMED)
            self.syntax = syntax_of_image(image, str(reference), self.target)
        self.identity, self._image = image.id, next(iter(image.tags), image.id)
        own = [*(image.settings.entrypoint or ()), *(image.settings.cmd or ())]
        words = as_strings(server.command) or own
        if not _takes_flags(words):
            raise BadInput(
                f"{reference} starts {words or 'nothing'}, to which no flag can be added",
                "Give the server's own command in `server.command`.",
            )
        others = dict.fromkeys(m for m in models if os.path.isabs(m) and m != server.model)
        self._paths = {m: f"/drafter-{n}" for n, m in enumerate(others, 1) if os.path.exists(m)}
        if server.model and os.path.exists(server.model):
            self._paths[server.model] = self.target.container.model
        self._volumes = [*(f"{m}:{seen}:ro" for m, seen in self._paths.items()), *server.volumes]
        self.program = _with_model(words, server.model and self.path(server.model))

    def path(self, model: str) -> str:
        return self._paths.get(model, model)

    def cleanup(self, name: str) -> list[str]:
        return ["docker", "rm", "--force", "--volumes", name]

    def command(
        self, words: list[str], environment: Mapping[str, str], port: int | None, name: str | None
    ) -> Command:
        options = ["--rm", *(("--name", name) if name else ()), "--network", "host"]
        if given := cards.granted(self.target):
            options += cards.run_options(given, overridden=environment)
        options += (word for volume in self._volumes for word in ("--volume", volume))
        # Variables are passed by name alone, so that no value is on a command line.
        options += (word for variable in environment for word in ("--env", variable))
        image = self.identity if name else self._image
        run = ["docker", "run", *options, "--entrypoint", words[0], image, *words[1:]]
        return Command([*run, *_address(port)], environment, self.cleanup(name) if name else ())


class RehearsalHost(Host):
    def __init__(self, server: Server, root: str) -> None:
        self.target = load_target(server.target or ASSUMED)
        with vllm_of_root(Path(root)) as vllm:
            self.syntax = FlagSyntax.of_source(f"vllm in {root}", vllm.read)
            if engine_for(vllm) is Engine.SCRIPTED:
                raise no_engine("A sweep")
            files = sorted(path for path in vllm.files.walk(vllm.path) if path.endswith(".py"))
            self.identity = sha256_of(map(vllm.read, files))
        self._options = ["--root", root]
        self._options += ["--model", server.model] if server.model else []
        self._options += ["--python", server.python] if server.python else []
        self.program = []

    def command(
        self, words: list[str], environment: Mapping[str, str], port: int | None, name: str | None
    ) -> Command:
        patcher = [sys.executable, "-m", "patcher"] if name else ["patcher"]
        address = [] if port is None else ["--port", str(port)]
        return Command([*patcher, "rehearse", *self._options, *address, "--", *words], environment)


def open_host(server: Server, models: Sequence[str], progress: Progress) -> Host:
    if server.rehearse:
        return RehearsalHost(server, server.rehearse)
    return ContainerHost(server, models, progress) if server.image else LocalHost(server)


def _takes_flags(words: Sequence[str]) -> bool:
    """Whether added flags reach the server. `sh -c` drops them, unless its script has "$@"."""
    if words and os.path.basename(words[0]) in _SHELLS and words[1:2] in ([], ["-c"], ["-lc"]):
        return "$@" in "".join(words[2:3]) and len(words) > 3
    return bool(words)


def _address(port: int | None) -> list[str]:
    return [] if port is None else ["--host", "127.0.0.1", "--port", str(port)]


def _with_model(words: list[str], model: str | None) -> list[str]:
    if model and _MODEL in words:
        return [model if word == _MODEL else word for word in words]
    if words[-1] == "serve" and model:
        return [*words, model]
    if model and values_of(words, "--model") != [model] and model not in words:
        return [*words, "--model", model]
    if not model and (_MODEL in words or words == list(_API_SERVER)):
        raise BadInput("The plan names no model", "Give --model DIR, or `server.model`.")
    return words


def _locate(program: Path, words: Sequence[str], environment: Mapping[str, str]) -> Path | None:
    """The vllm that `python -m vllm...` or `vllm serve` would import."""
    if program.name == "vllm":
        python = shutil.which("python3", path=program.parent)
    else:
        python = str(program) if any(word.startswith("vllm.") for word in words[1:4]) else None
    if python is None:
        return None
    if vllm := vllm_of_python(python, environment):
        return vllm
    hint = "Give `server.command`, --image IMAGE or --rehearse --root DIR."
    raise Unavailable(f"{python} has no vllm", hint)


def _ask_for_help(words: Sequence[str], environment: Mapping[str, str]) -> FlagSyntax:
    """Read the syntax from a wrapper script's --help. A recent vLLM needs --help=all."""
    for flag in ("--help", "--help=all"):
        try:
            ran = subprocess.run(
                [*(word for word in words if word != _MODEL), flag],
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=300,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise Unavailable(f"`server.command` doesn't answer {flag}: {error}") from None
        syntax = FlagSyntax.of_help(f"{words[0]} --help", ran.stdout.decode(errors="replace"))
        if syntax.has_config or syntax.has_separate:
            break
    return syntax


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
