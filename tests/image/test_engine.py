"""What else passes through a real engine, on a base whose tree is small."""

import gzip
import json
import os
import subprocess

import pytest

from tests.image import making
from tests.image.bases import runnable_layout
from tests.image.making import file, hard_link, layer
from tests.image.small import AWKWARD, SERVER
from tests.support import VLLM, patcher

pytestmark = pytest.mark.thorough


@pytest.fixture
def vendor(small, docker):
    """Puts a runnable base with these further files into the engine, and names it."""
    name = f"vendor:{os.urandom(4).hex()}"

    def make(*members):
        own = layer(file("name", name), *members)
        local = runnable_layout(small.folder / "base", small.root, own, packing="")
        patcher("image", "copy", local, f"docker-daemon:{name}")
        return f"docker-daemon:{name}"

    yield make
    assert docker.containers.list(all=True) == []
    assert docker.images.list("patcher-unpublished") == []


def cat(docker, image, path):
    return docker.containers.run(
        image, ["/bin/cat", path], network_mode="none", remove=True
    ).decode()


def build_by_hand(context, *words, buildkit):
    """With the client that came with the engine: a newer one has left BuildKit to a plugin."""
    path = f"/usr/bin:{os.environ['PATH']}"
    variables = {**os.environ, "DOCKER_BUILDKIT": str(int(buildkit)), "PATH": path}
    ran = subprocess.run(words, cwd=context, env=variables, capture_output=True, text=True)
    return ran.returncode, ran.stdout + ran.stderr


@pytest.mark.parametrize("buildkit", [False, True], ids=["classic", "BuildKit"])
def test_a_rendered_context_builds_by_itself(small, vendor, docker, tmp_path, buildkit):
    source = (small.vllm / "server.py").read_text()
    base = vendor(file("store/object", source), hard_link(f"{VLLM}/server.py", "store/object"))
    command = [*SERVER, "--served-model-name", AWKWARD]
    keys = {"environment": {"ODD": AWKWARD}, "labels": {"odd": AWKWARD}, "workdir": "/store"}
    patcher(
        "image", "render", small.recipe(command=command, **keys), tmp_path / "made", "--base", base
    )
    context = (tmp_path / "made").rename(tmp_path / "else where")
    (tmp_path / "overlays").rename(tmp_path / "gone")

    plainly = ("docker", "build", "--network=none", "--force-rm", ".")
    status, said = build_by_hand(context, *plainly, buildkit=buildkit)
    assert (status != 0, "a Dockerfile can't spell" in said) == (True, True), said
    status, said = build_by_hand(context, "./build.sh", buildkit=buildkit)
    assert status == 0, said
    config = docker.images.get("patcher-small").attrs["Config"]
    assert (config["Cmd"], config["Labels"]["odd"], config["WorkingDir"]) == (
        command,
        AWKWARD,
        "/store",
    )
    assert config["Env"][2:] == [f"ODD={AWKWARD}"]
    assert cat(docker, "patcher-small", "/store/object") == source
    patcher("verify", "--image", "docker-daemon:patcher-small", "--base", base)


def test_a_rendered_context_fails_on_a_base_that_it_does_not_fit(small, vendor, tmp_path):
    base = vendor(file(f"{VLLM}/server.py", "def serve():\n    return 'another'\n"))
    patcher("image", "render", small.recipe(), tmp_path / "made", "--base", base, "--unseen")
    status, said = build_by_hand(tmp_path / "made", "./build.sh", "--force-rm", buildkit=False)
    assert (status != 0, "The overlays don't fit this tree" in said) == (True, True), said


@pytest.mark.parametrize(
    ("source", "keys", "status", "messages"),
    [
        ("def serve(): ...", {}, 3, ["The build failed at Step", "plan-layer", "sought: "]),
        (None, {"arguments": ["--nope"]}, 1, ["The build failed at Step", "--nope"]),
        (
            "import os\n1 / 0\ndef serve(): return 'vendor'",
            {},
            1,
            ["doesn't load: ZeroDivisionError"],
        ),
    ],
    ids=["misfit", "launch", "import"],
)
def test_the_docker_builder_shows_the_cause(small, vendor, source, keys, status, messages):
    base = vendor(*[file(f"{VLLM}/server.py", source)] if source else [])
    said = small.refusal(status, "--builder=docker", base=base, **keys)
    assert all(message in said for message in messages), said


def test_the_docker_builder_reads_and_writes_files_too(small, vendor, docker, tmp_path):
    vendor()
    archive = f"docker-archive:{tmp_path}/out.tar"
    words = ["--builder=docker", "--output", archive, "--output=docker-daemon:from-files"]
    result = patcher(*small.words(*words, base=f"oci:{tmp_path}/base:1"), "--json")
    assert "Step 2/" in result.stderr
    assert "Its modules load" in result.stderr
    assert json.loads(result.stdout)["checks"][-1]["status"] == "passed"
    for image in (small.out, archive):
        patcher("verify", "--image", image, "--base", f"oci:{tmp_path}/base:1")
    assert "greet()" in cat(docker, "from-files", f"/{VLLM}/server.py")


def test_the_layer_builder_reads_and_writes_an_engine_and_saves_a_base_once(small, vendor, docker):
    base = vendor()
    assert "Saving" in patcher(*small.words(base=base, output="docker-daemon:ours:1")).stdout
    words = small.words(base=base, output="docker-daemon:ours:2", environment={"A": "1"})
    assert "Saving" not in patcher(*words).stdout
    assert "greet()" in cat(docker, "ours:2", f"/{VLLM}/server.py")


def test_a_thin_archive_loads_only_where_the_base_is(small, vendor, docker, tmp_path):
    base, saved, thin = vendor(), tmp_path / "saved.tar", tmp_path / "thin.tar"
    name = base.removeprefix("docker-daemon:")
    saved.write_bytes(b"".join(docker.images.get(name).save(named=True)))
    small.build("--thin", base=f"docker-archive:{saved}", output=f"docker-archive:{thin}:thin:1")
    assert thin.stat().st_size < 50_000
    assert (
        "made with --thin"
        in patcher("verify", "--image", f"docker-archive:{thin}", status=2).stderr
    )

    docker.images.load(thin.read_bytes())
    assert "greet()" in cat(docker, "thin:1", f"/{VLLM}/server.py")
    for image in ("thin:1", name):
        docker.images.remove(image)
    assert "error" in list(docker.api.load_image(thin.read_bytes()))[-1]
    assert docker.images.list("thin") == []

    saved.write_bytes(gzip.compress(b"saved"))
    assert "gzip -d" in small.refusal(2, base=f"docker-archive:{saved}")


@pytest.mark.parametrize("builder", ["layer", "docker"])
def test_an_image_that_fails_its_smoke_test_is_not_published(small, vendor, tmp_path, builder):
    log = tmp_path / "log"
    said = small.refusal(
        1, f"--builder={builder}", "--smoke", "--", "--keep-log", log, base=vendor()
    )
    assert "Nothing was published" in said
    assert "No module named vllm.entrypoints.openai.api_server" in log.read_text()


def test_a_damaged_blob_loads_nothing_into_an_engine(small, docker, tmp_path):
    base = small.base_with(layer(file("new", os.urandom(9999))))
    small.build(base=base)
    blob = making.blob_path(tmp_path / "base", making.manifest_of(base)["layers"][1]["digest"])
    blob.write_bytes(bytes(blob.stat().st_size))
    words = small.words(base=base, output="docker-daemon:damaged")
    assert "is damaged" in patcher(*words, status=4).stderr
    assert docker.images.list("damaged") == []
