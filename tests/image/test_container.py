"""`smoke --image`, and the container behind it."""

import socket
from pathlib import Path

import docker as sdk
import msgspec
import pytest

from patcher.image.container import RunOptions, port_of, started
from patcher.image.reference import DaemonImage
from patcher.targets import load_target
from tests.image.bases import command_line, import_runnable, server_command
from tests.support import patcher, patcher_json

pytestmark = pytest.mark.thorough
IMAGE = "patched-by-hand:1"


@pytest.fixture(scope="module", autouse=True)
def image(engine, roots):
    client = sdk.DockerClient(engine)
    return import_runnable(client, roots(patched=True), IMAGE, [command_line(server_command())])


def test_a_server_that_dies_leaves_its_log_and_no_container(docker):
    report = patcher_json("smoke", "--image", f"docker-daemon:{IMAGE}", status=1)
    assert "ended with status 1" in report["checks"][0]["came"]
    assert "ModuleNotFoundError" in report["cause"][0]
    assert "Traceback" in Path(report["log"]).read_text()
    Path(report["log"]).unlink()
    assert docker.containers.list(all=True) == []


def test_the_targets_devices_and_mounts_are_given_and_an_interrupt_removes_all(docker, tmp_path):
    corex = load_target("corex")
    needs = msgspec.structs.replace(
        corex.container,
        devices=("/dev/zero", "/dev/absent"),
        mounts=(f"{tmp_path}:ro", "/absent"),
        groups=("44",),
        capabilities=("SYS_NICE",),
        runtime="runc",
        environment={"CARDS": "all"},
        privileged=False,
    )
    program = "import signal, sys; signal.signal(15, lambda *_: sys.exit('bye')); signal.pause()"
    run = RunOptions(
        DaemonImage(IMAGE),
        msgspec.structs.replace(corex, container=needs),
        tmp_path / "log",
        model=tmp_path,
        command=["python3", "-c", program],
    )
    seen = {}

    def interrupted():
        with started(run, print) as container:
            seen.update(docker.api.inspect_container(container.id)["HostConfig"])
            assert container.exit_status() is None
            assert container.environment["CARDS"] == "all"
            assert container.receipt.target == "corex"
            container.client.kill(container.id)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [device["PathOnHost"] for device in seen["Devices"]] == ["/dev/zero"]
    assert seen["Binds"] == [f"{tmp_path}:/model:ro", f"{tmp_path}:{tmp_path}:ro"]
    assert (seen["GroupAdd"], seen["Runtime"]) == (["44"], "runc")
    assert seen["CapAdd"][0].endswith("SYS_NICE")
    assert seen["IpcMode"] == "host"
    assert docker.containers.list(all=True) == []


def test_another_server_on_the_port_is_not_taken_for_the_containers(docker, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        words = ["--keep-log", tmp_path / "log", "--", "--port", other.getsockname()[1]]
        assert "is in use" in patcher("smoke", "--image", IMAGE, *words, status=4).stderr


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--image", "docker-daemon:absent:1"], 4, "has no image absent:1"),
        (["--image", IMAGE, "--model", "/no/such"], 2, "Can't mount /no/such"),
        (["--image", IMAGE, "--volume", "here"], 2, "expected PATH:/PATH"),
        (["--image", IMAGE, "--url", "localhost"], 2, "Give one of"),
        (["--image", "Capitals"], 2, "doesn't name an image"),
    ],
)
def test_mistakes_are_named(docker, tmp_path, words, status, message):
    assert message in patcher("smoke", *words, "--keep-log", tmp_path / "log", status=status).stderr


def test_without_an_engine_the_message_says_so(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")
    result = patcher("smoke", "--image", IMAGE, "--keep-log", tmp_path / "log", status=4)
    assert "No Docker engine answers: No such file" in result.stderr


def test_the_port_is_the_last_that_the_command_gives():
    assert port_of(["sh", "-c", "serve --port 81", "sh", "--port=82"], 8000) == 82
    assert port_of(["serve", "--other--port", "81"], 8000) == 8000
