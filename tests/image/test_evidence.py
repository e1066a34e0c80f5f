"""`detect --image` and `verify --image`, with no engine."""

import pytest

from tests.image import making
from tests.image.making import file, layer
from tests.support import VLLM, patcher, patcher_json, write

TORCH = VLLM.replace("vllm", "torch")


def check(report, name):
    return next(found for found in report["checks"] if found["name"] == name)


def with_a_layer_on_top(small, *members):
    """As a Dockerfile that starts FROM the patched image would make it."""
    small.build()
    home, config = small.folder / "out", making.config_of(small.out)["config"]
    blobs = [
        making.blob_path(home, blob["digest"]) for blob in making.manifest_of(small.out)["layers"]
    ]
    layers = [making.gzip.decompress(blob.read_bytes()) for blob in blobs]
    return making.layout(small.folder / "later", *layers, layer(*members), **config)


def test_detect_tells_of_an_image_what_it_tells_of_its_root(small):
    of_image, of_root = (
        patcher_json("detect", "--image", small.base),
        patcher_json("detect", "--root", small.root),
    )
    assert of_image.items() >= {**of_root, "root": None}.items()
    assert (of_image["state"], of_image["platform"]) == ("unpatched", "linux/amd64")
    small.build()
    patched = patcher_json("detect", "--image", small.out)
    assert (patched["state"], patched["labels"]["vllm-patcher.overlays"]) == ("patched", "greeting")


def test_verify_compares_with_the_base(small, tmp_path):
    assert "is not patched" in patcher("verify", "--image", small.base, status=1).stderr
    small.build()
    for options in ([], ["--base", small.base]):
        found = check(patcher_json("verify", "--image", small.out, *options), "base")
        assert (found["status"], found["passed"]) == ("passed", 5)
    other = making.layout(tmp_path / "other", layer(file("x")))
    message = patcher("verify", "--image", small.out, "--base", other, status=1).stderr
    assert "doesn't start with the layers of --base" in message


@pytest.mark.parametrize(
    ("member", "path"),
    [
        (file(f"{TORCH}/__init__.py", "changed"), f"{TORCH}/__init__.py"),
        (file(f"{TORCH}/.wh..wh..opq"), f"{TORCH}/__init__.py"),
        (file(TORCH.replace("torch", ".wh.torch")), f"{TORCH}/__init__.py"),
        (file("usr/lib/libnew.so"), "usr/lib/libnew.so"),
    ],
)
def test_a_sealed_file_that_no_receipt_hashes_is_missed_by_nothing(small, member, path):
    report = patcher_json("verify", "--image", with_a_layer_on_top(small, member), status=1)
    assert check(report, "protected")["status"] == "passed"
    assert [fault["file"] for fault in check(report, "base")["faults"]] == [f"/{path}"]


def test_a_sealed_file_that_is_written_again_as_it_was_has_not_changed(small):
    again = file(f"{TORCH}/__init__.py", "import os\n", mtime=5)
    patcher("verify", "--image", with_a_layer_on_top(small, again, file("etc/motd")))


def test_a_later_layer_that_undoes_an_edit_fails(small):
    later = with_a_layer_on_top(small, file(f"{VLLM}/server.py", "import os\n"))
    assert "server.py has changed" in patcher("verify", "--image", later, status=1).stderr


def test_without_a_label_the_base_is_not_checked(small, tmp_path):
    small.apply()
    by_hand = making.layout(tmp_path / "by-hand", making.layer_of(small.root))
    assert check(patcher_json("verify", "--image", by_hand), "base")["status"] == "not checked"


def test_a_launch_is_checked_against_an_image(small, tmp_path):
    small.build()
    launch = write(tmp_path / "launch", "python3 -m vllm.entrypoints.openai.api_server --nope")
    assert "--nope" in patcher("verify", "--image", small.out, "--launch", launch, status=1).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--image=oci:x", "--root=/"], "either --root or --image"),
        (["--image=oci:x", "--import"], "runs nothing"),
        (["--base=oci:x"], "goes with --image"),
        (["--platform=arm64"], "go with --image"),
    ],
)
def test_options_that_do_not_go_together(words, message):
    assert message in patcher("verify", *words, status=2).stderr
