import functools
import json
from pathlib import Path

import pytest

from patcher.rehearsal.environment import recent_torch
from patcher.rehearsal.tiny_model import write_tiny_model
from tests.model.reference import engine_in, remote
from tests.model.scenarios import Trial

KINDS = {"dense": "Qwen3_5ForCausalLM", "moe": "Qwen3_5MoeForCausalLM"}


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    log = tmp_path_factory.mktemp("reference") / "log"
    with remote(recent_torch(print), "transformers_side.py", log) as running:
        yield running


@pytest.fixture(scope="session")
def checkpoints(reference, tmp_path_factory):
    """Saved by transformers, with a byte tokenizer. "dense" and "moe" say only a, b and c."""

    @functools.cache
    def make(kind, options):
        options = json.loads(options)
        folder = tmp_path_factory.mktemp("checkpoint")
        write_tiny_model(folder)
        options = {"letters": "abc", **options} if kind in KINDS else options
        reference.save(folder, KINDS.get(kind, kind), **options)
        return folder

    return lambda kind, **options: make(kind, json.dumps(options))


@pytest.fixture(scope="session")
def new_engine(roots, tree):
    return lambda root=None: engine_in(root or roots(tree, patched=True))


@pytest.fixture(scope="session")
def engine(new_engine):
    """One process, in which each test starts the engine that it wants, on one rank."""
    with new_engine() as running:
        yield running


@pytest.fixture
def start(engine, reference, checkpoints):
    """Starts that engine on a folder, or on a kind of checkpoint with changes to its config."""

    def start_trial(model, changes=None, **arguments):
        if not isinstance(model, Path):
            model = checkpoints(model, **(changes or {}))
        engine.start(model, **arguments)
        return Trial(engine, reference, model)

    return start_trial
