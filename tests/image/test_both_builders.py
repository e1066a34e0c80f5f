"""A real engine and registry, a runnable base around the sandbox, and both builders."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.image import making
from tests.image.bases import runnable_layout
from tests.image.making import file, folder, layer
from tests.image.small import AWKWARD, SERVER, toml
from tests.support import VLLM, patcher_json, snapshot, write

COMMAND = [*SERVER, "--chat-template", "/opt/chat 模板.jinja", "--served-model-name", AWKWARD]
ENTRYPOINT = ["/bin/sh", "-c", 'exec "$@"', "vendor"]
# In the server's place: it shows what the image's own command would give the server.
WITNESS = """#!/usr/local/bin/python3
import json, os, sys
print(json.dumps([sys.argv[1:], os.environ["ODD"], os.environ["FROM_SCRIPT"], os.getuid()]))
"""
BUILDERS = ["layer", "docker"]


@dataclass
class Builds:
    base: str
    outputs: dict[str, str]
    reports: dict[str, dict]
    roots: dict[str, Path]


@pytest.fixture(scope="module")
def builds(engine, registry, roots, tree, tmp_path_factory):
    home = tmp_path_factory.mktemp("builds")
    vendors = layer(
        folder("usr/local/corex-3.2.3", mode=0o2775, uid=5, gid=6),
        file("opt/env.sh", "export FROM_SCRIPT=$#; PATH=/opt/witness:$PATH; false\n"),
        file("opt/witness/python3", WITNESS, mode=0o755),
    )
    local = runnable_layout(
        home / "base", roots(tree, kernels=True), vendors, User="1000", Entrypoint=ENTRYPOINT
    )
    base = making.copy(local, f"docker://{registry}/{tree}/base:1", "--format", "v2s2")
    write(home / "chat.jinja", "{{ 你好 }}")
    keys = {"extends": "corex", "base": base, "command": COMMAND, "source": "/opt/env.sh"}
    tables = {"environment": {"ODD": AWKWARD}, "labels": {"odd": AWKWARD}}
    recipe = write(home / "recipe.toml", toml(**keys, **tables, files={COMMAND[-3]: "chat.jinja"}))

    outputs = {name: f"docker://{registry}/{tree}/{name}:1" for name in BUILDERS}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DOCKER_HOST", engine)
        patch.setenv("PATCHER_IMAGE_CACHE", str(home / "cache"))
        reports = {
            name: patcher_json("image", "build", recipe, "--builder", name, "--output", output)
            for name, output in outputs.items()
        }
    unpacked = {
        name: making.unpack(making.copy(output, f"oci:{home}/copies:{name}"), home / name)
        for name, output in outputs.items()
    }
    return Builds(base, outputs, reports, unpacked)


def test_the_files_are_identical_and_are_those_of_apply(builds, roots, tree):
    of_layer, of_docker = (snapshot(builds.roots[name]) for name in BUILDERS)
    assert of_layer == of_docker
    applied = snapshot(roots(tree, kernels=True, patched=True) / VLLM)
    assert snapshot(builds.roots["layer"] / VLLM) == applied
    assert builds.reports["layer"]["labels"] == builds.reports["docker"]["labels"]
    assert builds.reports["layer"]["layer_bytes"] < 1_000_000


@pytest.mark.parametrize("builder", BUILDERS)
def test_docker_runs_it_with_exactly_the_recipes_values(builds, docker, builder):
    image = docker.images.pull(builds.outputs[builder].removeprefix("docker://"))
    assert (image.labels["odd"], image.attrs["Config"]["Entrypoint"]) == (AWKWARD, ENTRYPOINT)
    printed = docker.containers.run(image.id, network_mode="none", remove=True)
    assert json.loads(printed) == [COMMAND[1:], AWKWARD, "0", 1000]
    program = (
        "import os; s = os.stat('/usr/local/corex/'); print(oct(s.st_mode), s.st_uid, s.st_gid)"
    )
    printed = docker.containers.run(
        image.id, ["python3", "-c", program], network_mode="none", remove=True
    )
    assert printed == b"0o42775 5 6\n"


@pytest.mark.parametrize("builder", BUILDERS)
def test_it_verifies_against_its_base_with_no_engine(builds, builder):
    report = patcher_json("verify", "--image", builds.outputs[builder], "--base", builds.base)
    assert report["checks"][-1]["status"] == "passed"
    assert report["digest"] == builds.reports[builder]["outputs"][0]["digest"]
    assert "chat-api" in report["labels"]["vllm-patcher.overlays"].split(",")


def test_no_layer_of_the_docker_builders_holds_patcher(builds):
    added = making.manifest_of(builds.outputs["docker"])["layers"][3:]
    assert sum(blob["size"] for blob in added) < 1_200_000  # patcher's archive alone is over 3 MB.
    assert not [name for name in os.listdir(builds.roots["docker"]) if name.startswith(".patcher-")]


def test_the_modules_were_loaded_in_the_new_image(builds):
    """The sandbox's torch is a placeholder, so the attempt gets as far as that."""
    [loading] = [
        check for check in builds.reports["docker"]["checks"] if check["name"] == "loading"
    ]
    assert "the root has no torch" in {item["problem"] for item in loading["not_checked"]}
