"""`make lint-payloads` sees across payloads, as they lie in a patched tree."""

import shutil
import subprocess

import pytest

from tests.support import REPOSITORY, write

pytestmark = pytest.mark.slow
SHARED = "from vllm._overlays.host_ignored import socket_for\n"


@pytest.fixture(scope="module")
def lint(tmp_path_factory):
    """Checks our payloads with one more module among them. mypy's cache is shared."""
    home = tmp_path_factory.mktemp("payloads")
    overlays = shutil.copytree(REPOSITORY / "overlays", home / "overlays")

    def lint(overlay, code):
        file = write(overlays / overlay / "payload/added.py", code)
        command = ["make", "lint-payloads", f"OVERLAYS={overlays}", f"STAGE={home / 'stage'}"]
        done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True)
        file.unlink()
        return done

    return lint


def test_a_right_call_into_another_payload_passes(lint):
    done = lint("fixes/block_copy", f"{SHARED}socket_for('::1')\n")
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(
    ("overlay", "code", "message"),
    [
        ("fixes/block_copy", f"{SHARED}socket_for(8000)\n", 'incompatible type "int"'),
        ("fixes/block_copy", "import vllm._overlays.host_ignored.gone\n", "Cannot find"),
        ("fixes/block_copy", "import patcher\n", "never import patcher BROKEN"),
        ("lib/grammar", "import vllm._overlays.chat_api\n", "builds on it BROKEN"),
    ],
)
def test_a_wrong_use_of_another_payload_fails(lint, overlay, code, message):
    done = lint(overlay, code)
    assert done.returncode
    assert message in done.stdout
