import subprocess
import sys

import msgspec
import pytest

from patcher.targets import all_targets
from tests.launch.miniature import KNOWN, SERVER, Miniature
from tests.support import patcher, patcher_json, write

KEY = "hunter2"


@pytest.fixture
def verify(mini, monkeypatch):
    """The arguments that verify a launch on a patched miniature."""
    bare = msgspec.structs.replace(all_targets()["corex"], overlays=())
    monkeypatch.setitem(all_targets(), "corex", bare)
    overlay = "from patcher.api import *\nOVERLAY = Overlay(summary='A test')"
    folder = write(mini.file.parent / "extra/overlay.py", overlay).parent
    write(folder / "payload/__init__.py", "")
    patcher("apply", "--root", mini.root, "--with", folder)
    return lambda text: ("verify", "--root", mini.root, "--launch", write(mini.file, text))


def test_warnings_do_not_fail(mini, verify):
    output = patcher(*verify(KNOWN), "--model", mini.model).output
    assert "--max-seq-len-to-capture" in output
    assert "no fault in what could be checked, with 2 warnings; it was not run" in output


def test_json_adds_to_what_plain_verify_gives(mini, verify):
    plain = patcher_json("verify", "--root", mini.root)
    result = patcher_json(*verify(f"{SERVER} --prot 1"), status=1)
    assert result["checks"][: len(plain["checks"])] == plain["checks"]
    assert set(result) == {*plain, "launch", "error"}
    flags = next(check for check in result["checks"] if check["name"] == "launch-flags")
    assert flags["faults"] == [
        {
            "file": str(mini.file),
            "flag": "--prot",
            "problem": "--prot: expected a flag that this tree knows, found an unknown one",
            "expected": "a flag that this tree knows",
            "found": "an unknown one",
            "hint": "The nearest is --port.",
        }
    ]


def test_an_unpatched_tree_fails_and_shows_the_launch(mini):
    file = write(mini.file, f"{SERVER} --prot 1")
    result = patcher("verify", "--root", mini.root, "--launch", file, status=1)
    assert "not patched" in result.stderr
    assert "--prot" in result.stdout


def test_bad_usage(mini, verify):
    assert "found none" in patcher(*verify("ls"), status=2).stderr
    assert "not a folder" in patcher(*verify(SERVER), "--model", mini.file, status=2).stderr
    assert "too long" in patcher(*verify(f"{SERVER} --chat-template /{'x' * 300}"), status=2).stderr
    assert "no-break space" in patcher(*verify("vllm\u00a0serve m"), status=2).stderr
    patcher(*verify(r'["vllm", "serve", "m", "--chat-template", "/\ud800"]'), status=2)
    patcher("verify", "--root", mini.root, "--model", mini.model, status=2)
    patcher("verify", "--root", mini.root, "--launch", mini.model, status=2)


@pytest.fixture(scope="module")
def unpatched(tmp_path_factory):
    return Miniature(tmp_path_factory.mktemp("secrets"))


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (f"VLLM_API_KEY={KEY} {SERVER} --api-key {KEY} --api_key={KEY}", 1),
        (f"{SERVER} --api-key $(echo {KEY})", 1),
        (f"{SERVER} --api-key a {KEY}", 1),
        (f"{SERVER} --api-key -{KEY}", 1),
        (f"{SERVER} --api-key= {KEY}", 1),
        (f"{SERVER} --apikey {KEY} --hf-token={KEY} --max={KEY}", 1),
        (f"{SERVER} '--api-key {KEY}' --port '1 --api-key {KEY}'", 1),
        (f"{SERVER} \u2014api-key {KEY} --port 1 HF_TOKEN={KEY}", 1),
        (f"{SERVER} --api-key '{KEY}", 2),
        (f"command: [vllm, serve, --api-key, *{KEY}]", 2),
        (f"command: [vllm, serve, --api-key, {KEY}", 2),
    ],
)
def test_secrets_stay_out_of_the_report(unpatched, text, status):
    arguments = ("verify", "--root", unpatched.root, "--launch", "-", "--json")
    result = patcher(*arguments, stdin=text, status=status)
    assert status == 2 or "launch-flags" in result.stdout
    assert KEY not in result.stdout + result.stderr


def test_plain_verify_does_not_load_these_checks():
    program = "import sys, patcher.cli.verify; sys.exit('patcher.launch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_the_earlier_import_path_has_the_same_names():
    from patcher import launch
    from patcher.serving import launch as earlier

    assert [getattr(earlier, name) for name in launch.__all__] == [
        getattr(launch, name) for name in launch.__all__
    ]
