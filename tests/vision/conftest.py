import pytest

from patcher.rehearsal.environment import recent_torch, rehearsal_python
from patcher.rehearsal.small_qwen import write_small_qwen
from patcher.rehearsal.stage import set_stage
from tests.model.reference import remote
from tests.vision.sites import site


@pytest.fixture(scope="session")
def pillow(tmp_path_factory):
    """transformers, with its Pillow processor."""
    log = tmp_path_factory.mktemp("pillow") / "log"
    with remote(recent_torch(print), "pillow_side.py", log) as running:
        yield running


@pytest.fixture(scope="session")
def files(pillow):
    return pillow.files()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """As `--shrink` writes it."""
    folder = tmp_path_factory.mktemp("seeing")
    write_small_qwen(folder, "Qwen3_5ForConditionalGeneration")
    return folder


@pytest.fixture(scope="module")
def ours(roots, tree, tmp_path_factory):
    folder = tmp_path_factory.mktemp("loading")
    stage = set_stage(folder, roots(tree, patched=True), "cpu", [])
    program = rehearsal_python(print), "loading_side.py", folder / "log", stage.environment()
    with stage.lifeline(), remote(*program) as running:
        yield running


@pytest.fixture
def local():
    with site("127.0.0.1") as running:
        yield running
