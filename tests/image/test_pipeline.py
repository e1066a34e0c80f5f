"""The reusable workflow's own commands, run on a stand-in base."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from patcher.extensions import RECIPES, built_in
from patcher.image.registry.trust import stored_login
from tests.image import making
from tests.image.bases import runnable_layout, server_command, stand_in_card
from tests.image.services import tool
from tests.image.small import toml
from tests.speculation.reciter import write_reciter
from tests.support import REPOSITORY, patcher, patcher_json, write

WORKFLOWS = REPOSITORY / ".github/workflows"
_JOBS = yaml.safe_load((WORKFLOWS / "image.yml").read_text())["jobs"]
STEPS = {step["id"]: step["run"] for job in _JOBS.values() for step in job["steps"] if "id" in step}


def pipeline(test):
    return pytest.mark.thorough(pytest.mark.pipeline(test))


def run_step(name, folder, more="", **variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "SUFFIX": "-candidate", **variables}
    command = ["bash", "-e", "-c", f"{STEPS[name]} {more}"]
    ran = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return ran.stdout + ran.stderr


@pytest.fixture(scope="module")
def base(registry, roots, tree, tmp_path_factory):
    local = runnable_layout(tmp_path_factory.mktemp("base"), roots(tree))
    return making.copy(local, f"docker://{registry}/{tree}/base:1")


@pipeline
@pytest.mark.parametrize("recipe", built_in(RECIPES))
def test_each_built_in_recipe_is_built_rehearsed_and_published(base, recipe, tmp_path):
    image = base.removeprefix("docker://").replace("base:", f"{recipe}:")
    # The whole suite, on two ranks and on both trees, takes minutes. tests/smoke runs all of it.
    briefly = "-- --only 'chat,tools,json-schema,prefix-cache,log-*'"
    said = run_step("build", tmp_path, briefly, RECIPE=recipe, BASE=base, IMAGE=image)
    assert re.search(r"[1-9]\d* passed on a scripted reply, \d+ skipped, 0 failed", said)
    assert re.search(r"[1-9]\d* fixed, 0 still failing, 0 broken", said)
    assert "rereading" not in said
    patcher("verify", "--image", image, status=4)
    run_step("publish", tmp_path, IMAGE=image)
    assert patcher_json("verify", "--image", image, "--base", base)["digest"] in said


@pipeline
def test_the_mtp_recipes_own_command_drafts(base, tmp_path):
    image = f"oci:{tmp_path}/image"
    patcher("image", "build", "corex-mtp", "--base", base, "--output", image)
    inspected = subprocess.check_output([tool("skopeo"), "inspect", "--config", image])
    command = json.loads(inspected)["config"]["Cmd"]
    count = json.loads(command[command.index("--speculative-config") + 1])["num_speculative_tokens"]
    smaller = "-tp", 1, "--max-model-len", 2048, "--dtype", "float32"
    ran = patcher(
        *("smoke", "--json", "--mtp", count, "--image", image, "--rehearse"),
        *("--model", write_reciter(tmp_path / "model"), "--", *command[5:], *smaller),
    )
    report = json.loads(ran.stdout)
    assert {check["status"] for check in report["checks"] if "mtp" in check["name"]} == {"passed"}
    assert report["mtp"]["acceptance"]["rate"] > 0.5


@pipeline
def test_a_container_of_a_built_image_serves_and_passes(base, docker, roots, tree, tmp_path):
    image = base.removeprefix("docker://").replace("base:", "served:")
    recipe = write(tmp_path / "a.toml", toml(extends="corex", base=base, command=server_command()))
    with stand_in_card(tmp_path, roots(tree, patched=True)) as options:
        briefly = ["--only", "tools", "--keep-log", tmp_path / "first.log"]
        words = ["--output", f"{image}-candidate", "--smoke", "--", *options, *briefly]
        assert (
            "passed its smoke test, but with no card"
            in patcher("image", "build", recipe, *words).stdout
        )
        more = shlex.join(map(str, options))
        said = run_step("hardware", tmp_path, IMAGE=image, MODEL="model", SMOKE_OPTIONS=more)
    assert re.search(r"passed +tools", said)
    assert 'failures="0"' in (tmp_path / "smoke.xml").read_text()
    assert "POST /v1/chat/completions" in (tmp_path / "server.log").read_text()
    assert docker.containers.list(all=True) == []


@pipeline
def test_an_images_own_tree_is_rehearsed_and_only_what_passes_is_published(base, tmp_path):
    report = patcher_json("smoke", "--image", base, "--rehearse", status=1)
    assert "unrecognized arguments: --reasoning-parser" in report["cause"][0]

    template = (REPOSITORY / "patcher/rehearsal/chat_template.jinja").read_text()
    write(tmp_path / "chat.jinja", template.rpartition("{%- endif -%}")[0])
    keys = {"arguments": ["--chat-template", "/opt/t"], "files": {"/opt/t": "chat.jinja"}}
    recipe = write(tmp_path / "a.toml", toml(extends="corex", base=base, **keys))
    words = ["--output", f"oci:{tmp_path}/out", "--rehearse"]
    said = patcher("image", "build", recipe, *words, status=1).stderr
    assert "endif" in said
    assert "start, which the patch has broken" in said
    assert not (tmp_path / "out").exists()


def test_the_workflows_pass_actionlint():
    subprocess.run([tool("actionlint"), *WORKFLOWS.iterdir()], check=True)


def test_the_manuals_samples_match_the_workflow():
    manual = (REPOSITORY / "docs/ci.md").read_text()
    github, gitlab = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", manual, re.S))
    assert {name: gitlab[name]["script"] for name in gitlab["stages"]} == STEPS
    offered = yaml.safe_load((WORKFLOWS / "image.yml").read_text())[True]["workflow_call"]
    assert github["jobs"]["image"]["with"].keys() <= offered["inputs"].keys()
    assert github["jobs"]["image"]["secrets"].keys() == offered["secrets"].keys()
    asked = yaml.safe_load((WORKFLOWS / "image.yml").read_text())["permissions"]
    assert github["jobs"]["image"]["permissions"] == asked
    assert asked["packages"] == "write"


@pytest.mark.parametrize(
    ("secret", "password"),
    [("", "the job's"), ('{"auths": {"https://ghcr.io": {"auth": "bWU6bWluZQ=="}}}', "mine")],
)
def test_the_jobs_token_is_the_login_for_ghcr_unless_one_is_given(secret, password):
    [script] = (step["run"] for step in _JOBS["publish"]["steps"] if "env" in step)
    given = {"LOGINS": secret, "TOKEN": "the job's", "GITHUB_ACTOR": "me"}
    given |= {"GITHUB_SERVER_URL": "https://github.com"}
    given |= {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    storing = script.partition("\n")[2]  # The first line installs patcher.
    subprocess.run(["bash", "-e", "-c", storing], env=os.environ | given, check=True)
    assert stored_login("ghcr.io").password == password
