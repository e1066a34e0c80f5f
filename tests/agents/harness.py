"""Run a real coding agent against a rehearsed server, where nothing but loopback exists.

`run` starts this module again in a new network namespace. There it starts the server, a proxy
that records each exchange, and the agent.
"""

import json
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from patcher.downloads.cache import cached
from patcher.rehearsal.shrink import write_shrunken
from patcher.rehearsal.small_qwen import write_small_qwen
from tests.agents.recorder import recording
from tests.servers import PARSERS, run_inside, started
from tests.support import REPOSITORY, write

KEY = "a-key-for-the-test"
WINDOW = 262_144
opt_in = pytest.mark.skipif(
    not os.environ.get("PATCHER_TEST_AGENTS"), reason="PATCHER_TEST_AGENTS is not set"
)

_FLAGS = (
    *(*PARSERS, "--api-key", KEY, "--max-num-seqs", "4", "--enable-prefix-caching"),
    *("--enable-chunked-prefill", "--max-num-batched-tokens", "2048"),
)
_NAMESPACE = (
    "unshare",
    "--net",
    "--map-root-user",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "-",
)
_PATIENCE_S = 1800  # Only so that a hang ends.


@dataclass
class Agent:
    """In each text, `{url}` is the server's address without /v1, and `{home}` the home folder."""

    command: list[str]
    environment: dict[str, str]  # All that it gets, besides HOME and PATH.
    files: dict[str, str] = field(default_factory=dict)  # Below its home. It starts in `project`.


@dataclass
class Session:
    status: int
    output: str
    exchanges: list  # Of recorder.Exchange, in the order in which they began.
    project: Path


def installed(package, program):
    """The path of a program from npm. `package` is NAME@VERSION."""

    def build(folder):
        options = "--no-audit", "--no-fund", "--no-package-lock", "--prefix", folder
        subprocess.run(["npm", "install", *options, package], check=True)

    return str(cached(f"npm-{program}", package, build) / "node_modules/.bin" / program)


def run(agent, root, folder, replies, *flags, window=WINDOW):
    """Serve a small Qwen3.5 from the patched `root`. It says the first of `replies` that fits."""
    run_inside(root, "result = None")  # Fills the cache while there is still a network.
    _write_model(folder, window)
    job = write(folder / "job", pickle.dumps((agent, root, folder, replies, flags)))
    inside = f"from {__name__} import inside; inside({str(job)!r})"
    subprocess.run([*_NAMESPACE, sys.executable, "-c", inside], cwd=REPOSITORY, check=True)
    return pickle.loads((folder / "session").read_bytes())


def _write_model(folder, window):
    """Each byte is a token, so prompts are long. With one head, the CPU gets through them."""
    write_small_qwen(folder / "shape", "Qwen3_5ForConditionalGeneration")
    config = json.loads((folder / "shape/config.json").read_text())
    config["text_config"].update(max_position_embeddings=window, num_attention_heads=1)
    write(folder / "shape/config.json", json.dumps(config))
    write_shrunken(folder / "shape", folder / "model", print)


def inside(job):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    agent, root, folder, replies, flags = pickle.loads(Path(job).read_bytes())
    home = folder / "home"
    (home / "project").mkdir(parents=True, exist_ok=True)
    with (
        started(folder, root, *_FLAGS, *flags, replies=replies, model=folder / "model") as server,
        recording(server.url) as (url, exchanges),
    ):

        def filled(text):
            return text.replace("{url}", url).replace("{home}", str(home))

        for name, text in agent.files.items():
            write(home / name, filled(text))
        environment = {name: filled(value) for name, value in agent.environment.items()}
        ran = subprocess.run(
            list(map(filled, agent.command)),
            cwd=home / "project",
            env={"HOME": str(home), "PATH": os.environ["PATH"], **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=_PATIENCE_S,
        )
        write(folder / "server.log", server.log.read_bytes())
    session = Session(ran.returncode, ran.stdout, exchanges, home / "project")
    write(folder / "session", pickle.dumps(session))


def check_cached(turns):
    """At least 90% of each prompt after the first came from the prefix cache."""
    print(*(f"{turn.cached_tokens} of {turn.prompt_tokens} cached" for turn in turns), sep="\n")
    assert len(turns) > 1
    for turn in turns[1:]:
        assert turn.cached_tokens >= 0.9 * turn.prompt_tokens > 0
