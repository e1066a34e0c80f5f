"""The output folder. A run counts from the moment that its run.json appears, whole."""

import contextlib
import itertools
import os
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from patcher.client.wire import Json
from patcher.errors import BadInput, Unavailable
from patcher.processes import hold
from patcher.sweep.records import Answer, Run
from patcher.wholefiles import DRAFT, write_whole

ANSWERS, LOG = "answers.jsonl", "server.log"
_MANIFEST, _RUN = "sweep.json", "run.json"
_UNFINISHED = (DRAFT, ".unfinished")  # Earlier releases wrote ".unfinished".
_ELSEWHERE = "Name a new folder with --output."
_Shape = TypeVar("_Shape")


class Manifest(msgspec.Struct):
    format: Literal[1]
    token: str
    inputs: dict[str, str]  # A hash of each thing that the results depend on.


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @contextlib.contextmanager
    def opened(self, inputs: Mapping[str, str]) -> Iterator[str]:
        """Lock the folder for this process. Gives a mark that no other sweep has, even a copy."""
        if self.folder.exists() and not self.folder.is_dir():
            raise BadInput(f"{self.folder} is not a folder", _ELSEWHERE)
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # Prompts may be private.
        busy = Unavailable(f"Another sweep is writing to {self.folder}", _ELSEWHERE)
        with hold(self.folder, busy):
            manifest = self._manifest()
            if not manifest and any(p.suffix not in _UNFINISHED for p in self.folder.iterdir()):
                raise BadInput(f"{self.folder} is not empty, and holds no sweep", _ELSEWHERE)
            token = manifest.token if manifest else secrets.token_hex(6)
            if not self.resumes(inputs):
                for name in self.runs():
                    self.set_aside(name)
                write_json(self.folder / _MANIFEST, Manifest(1, token, dict(inputs)))
            yield f"{token}-{self.folder.stat().st_ino}"

    def resumes(self, inputs: Mapping[str, str]) -> bool:
        """Whether the inputs are as before. They may change until something has been measured."""
        before = manifest.inputs if (manifest := self._manifest()) else {}
        changed = [name for name in inputs if before.get(name) != inputs[name]]
        if changed and not all(run.failure for run in self.runs().values()):
            raise BadInput(
                f"The sweep in {self.folder} can't be resumed, since this has changed: "
                + ", ".join(changed),
                f"Its results are untouched. {_ELSEWHERE}",
            )
        return not changed

    def _manifest(self) -> Manifest | None:
        path = self.folder / _MANIFEST
        return _read(path, Manifest) if path.exists() else None

    def runs(self) -> dict[str, Run]:
        found = (_read(path, Run) for path in sorted(self.folder.glob(f"runs/*/*/{_RUN}")))
        return {run.name: run for run in found}

    def place(self, name: str) -> Path:
        return self.folder / "runs" / name

    def begin(self, name: str) -> Path:
        """Make a run's folder. An unfinished run is set aside, since two starts' timings differ."""
        if self.place(name).exists():
            self.set_aside(name)
        self.place(name).mkdir(parents=True)
        return self.place(name)

    def set_aside(self, name: str) -> None:
        places = (self.folder / "earlier" / f"{name}.{number}" for number in itertools.count(1))
        free = next(place for place in places if not place.exists())
        free.parent.mkdir(parents=True, exist_ok=True)
        self.place(name).rename(free)

    def finish(self, run: Run) -> None:
        for path in self.place(run.name).iterdir():
            with path.open("rb") as stream:
                os.fsync(stream.fileno())
        write_json(self.place(run.name) / _RUN, run)

    def answers(self, run: Run) -> list[Answer]:
        path = self.place(run.name) / ANSWERS
        with _readable(path):
            return msgspec.json.Decoder(Answer).decode_lines(path.read_bytes())


def write_json(path: Path, value: msgspec.Struct | Json) -> None:
    write_whole(path, [msgspec.json.format(msgspec.json.encode(value)), b"\n"])


def _read(path: Path, shape: type[_Shape]) -> _Shape:
    with _readable(path):
        return msgspec.json.decode(path.read_bytes(), type=shape)


@contextlib.contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, FileNotFoundError) as error:
        raise BadInput(
            f"{path}: not as a sweep of format 1 wrote it: {error}",
            f"Remove {path.parent} to measure that again.",
        ) from None
