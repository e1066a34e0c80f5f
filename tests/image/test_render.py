"""`image render`, as far as it needs no engine."""

import json
import os
import subprocess
import tarfile

import pytest
import yaml

from patcher.targets import load_target
from tests.image import making
from tests.image.making import file, layer, link
from tests.image.services import tool
from tests.image.small import AWKWARD, SERVER
from tests.support import patcher, snapshot, write

pytestmark = pytest.mark.slow  # The libraries are downloaded.
NEEDS = load_target("corex").container


def python(version):
    return layer(
        file(f"usr/local/bin/python{version}"), link("usr/local/bin/python3", f"python{version}")
    )


def render(small, *options, base=None, status=0, **keys):
    base = base or small.base_with(python("3.10"))
    words = [small.recipe(**keys), small.folder / "context", "--base", base, *options]
    return patcher("image", "render", *words, status=status).output


def native_parser(small):
    """The name of libcst's native module in the context, and its ELF machine."""
    with tarfile.open(small.folder / "context/patcher.tar.gz") as archive:
        [name] = [name for name in archive.getnames() if name.startswith("libcst/native.")]
        return name.split(".")[1], archive.extractfile(name).read(20)[18]


def test_the_files_that_run_it_hold_the_recipes_values_and_the_targets_needs(small, tmp_path):
    command = [*SERVER, "--port", "81", "--served-model-name", AWKWARD]
    keys = {"command": command, "environment": {"ODD": AWKWARD, "NO": "no"}, "concurrency": 3}
    assert "docker run" in render(small, "--from=vendor:1", tags=["ours:2"], **keys)
    context = tmp_path / "context"
    assert yaml.safe_load((context / "computility-run.yaml").read_text()) == {
        "concurrency": 3,
        "command": command,
        "env": [{"name": "ODD", "value": AWKWARD}, {"name": "NO", "value": "no"}],
    }

    write(tmp_path / "bin/docker", '#!/bin/sh\nprintf "%s\\n" "$@"\n').chmod(0o755)
    variables = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "MODEL": "/my model"}
    words = subprocess.check_output([context / "run.sh"], env=variables, text=True).splitlines()
    mounts = [*(f"{path}:{path}" for path in NEEDS.mounts), "/my model:/model:ro"]
    assert {*NEEDS.devices, *mounts, "--privileged", "81:81"} <= set(words)
    assert words[-1] == "docker.io/library/ours:2"

    compose = [
        tool("docker-compose"),
        "--file",
        context / "compose.yaml",
        "config",
        "--format=json",
    ]
    [service] = json.loads(subprocess.check_output(compose, env=variables))["services"].values()
    assert [device["source"] for device in service["devices"]] == list(NEEDS.devices)
    assert [volume["source"] for volume in service["volumes"]] == [*NEEDS.mounts, "/my model"]
    assert (service["ipc"], service["privileged"]) == ("host", True)


def test_it_suits_the_chosen_platforms_python_and_machine(small, tmp_path):
    layers = {"amd64": [small.tar, python("3.10")], "arm64": [small.tar, python("3.12")]}
    base = making.several_platforms(tmp_path / "several", layers)
    render(small, "--from=vendor:1", "--platform=linux/arm64", base=base)
    assert native_parser(small) == ("cpython-312-aarch64-linux-gnu", 183)
    assert "FROM --platform=linux/arm64 vendor:1" in (tmp_path / "context/Dockerfile").read_text()


def test_a_base_that_is_not_pinned_is_pointed_out(small):
    assert "FROM vendor:1 is not pinned" in render(small, "--from=vendor:1")
    assert "not pinned" not in render(small, f"--from=vendor@sha256:{'a' * 64}")


def test_a_base_that_cannot_be_reached_can_be_left_unseen_and_the_bytes_repeat(small, tmp_path):
    assert "--unseen" in render(small, base="127.0.0.1:1/vendor:1", status=4)
    contexts = []
    for _ in range(2):
        render(small, "--unseen", base="127.0.0.1:1/vendor:1")
        contexts.append(snapshot(tmp_path / "context"))
    assert contexts[0] == contexts[1]
    assert native_parser(small) == ("cpython-310-x86_64-linux-gnu", 62)
    assert "FROM 127.0.0.1:1/vendor:1 AS plan" in (tmp_path / "context/Dockerfile").read_text()


@pytest.mark.parametrize(
    ("options", "keys", "status", "message"),
    [
        ([], {}, 2, "Give one with --from"),
        (["--from=a\nRUN b"], {}, 2, "doesn't name an image"),
        (["--from=a"], {"arguments": ["--nope"]}, 1, "--nope"),
        (["--from=a"], {"labels": {"long": "x" * 70_000}}, 2, "long: longer than the 64 KiB"),
    ],
)
def test_mistakes_write_nothing(small, tmp_path, options, keys, status, message):
    assert message in render(small, *options, status=status, **keys)
    assert not (tmp_path / "context").exists()


def test_a_python_that_is_too_old_and_anothers_dockerfile_are_refused(small, tmp_path):
    assert "--builder layer" in render(
        small, "--from=a", base=small.base_with(python("3.9")), status=3
    )
    theirs = write(tmp_path / "context/Dockerfile", "FROM theirs")
    assert "is not patcher's" in render(small, "--from=a", status=2)
    assert theirs.read_text() == "FROM theirs"


def test_a_glibc_too_old_for_libcst_is_refused(small):
    base = small.base_with(python("3.10"), layer(file("lib64/libc-2.17.so")))
    assert "has glibc 2.17" in render(small, "--from=a", base=base, status=3)


def test_a_payload_that_is_a_link_goes_along(small, tmp_path):
    payload = tmp_path / "overlays/greeting/payload"
    payload.symlink_to(payload.rename(tmp_path / "shared"))
    render(small, "--from=a")
    with tarfile.open(tmp_path / "context/patcher.tar.gz") as archive:
        assert "own/overlays/greeting/payload/__init__.py" in archive.getnames()


def test_a_rendering_that_is_cut_short_leaves_no_old_plan_to_build_with(small, tmp_path):
    render(small, "--from=a")
    (tmp_path / "context/.patcher.tar.gz.draft").mkdir()  # So the last file can't be written.
    assert "Can't write" in render(small, "--from=a", status=4, arguments=["--port", "81"])
    assert not (tmp_path / "context/patcher.tar.gz").exists()


def test_the_name_in_an_archive_stays_a_name(small, tmp_path):
    layers = [small.tar, python("3.10")]
    config = {"rootfs": {"diff_ids": list(map(making.sha, layers))}}
    entry = {"Config": "config", "Layers": ["0", "1"], "RepoTags": ["a:1\nRUN false"]}
    documents = file("config", json.dumps(config)), file("manifest.json", json.dumps([entry]))
    saved = write(tmp_path / "a.tar", layer(*map(file, "01", layers), *documents))
    assert "doesn't name an image" in render(small, base=f"docker-archive:{saved}", status=2)
