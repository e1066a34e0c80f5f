"""`doctor --image`, in an engine of the test's own, with stand-in cards lent to the containers."""

import docker as sdk
import pytest

from tests.image.bases import import_runnable, stand_in_card
from tests.support import patcher, patcher_json

pytestmark = pytest.mark.thorough
IMAGE = "unpatched:1"


@pytest.fixture(scope="module", autouse=True)
def image(engine, roots):
    import_runnable(sdk.DockerClient(engine), roots(), IMAGE)


def test_a_card_that_hangs_in_a_container_is_named(docker, roots, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3,1,0")
    with stand_in_card(tmp_path, roots()) as of_smoke:
        lent = [word for word in map(str, of_smoke) if word.startswith(("--volume=", "--env="))]
        options = "--env=PATCHER_BAD_CARDS=1:hang:mm", "--timeout", 12, "--no-prices"
        report = patcher_json(
            "doctor", "--image", f"docker-daemon:{IMAGE}", *lent, *options, status=1
        )
    assert [card["status"] for card in report["cards"]] == ["good", "bad", "good"]
    assert report["launch"]["environment"]["CUDA_VISIBLE_DEVICES"] == "3,0"
    assert report["stand_ins"]
    # Docker's own 64 MiB, since only a machine with a card shares its own.
    assert "shared memory" in [f["subject"] for f in report["findings"] if f["status"] == "warning"]
    assert docker.containers.list(all=True) == []


def test_an_image_whose_torch_is_of_no_use_leaves_no_container(docker):
    said = patcher("doctor", "--image", f"docker-daemon:{IMAGE}", "--no-prices", status=4).stderr
    assert "The probe can't use torch" in said
    assert docker.containers.list(all=True) == []
