from pathlib import Path

import pytest

from patcher.errors import BadInput
from patcher.image.reference import (
    ArchiveImage,
    DaemonImage,
    LayoutImage,
    RegistryImage,
    parse_reference,
)

DIGEST = "sha256:" + "a" * 64


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ubuntu", RegistryImage("docker.io", "library/ubuntu", "latest")),
        ("team/vllm:1.0", RegistryImage("docker.io", "team/vllm", "1.0")),
        ("docker://Harbor.example/a/b__c:v1", RegistryImage("harbor.example", "a/b__c", "v1")),
        ("localhost/a", RegistryImage("localhost", "a", "latest")),
        ("registry:5000/a:5000", RegistryImage("registry:5000", "a", "5000")),
        (f"[::1]:5000/a@{DIGEST}", RegistryImage("[::1]:5000", "a", "", DIGEST)),
        ("docker:24", RegistryImage("docker.io", "library/docker", "24")),
        ("docker-daemon:localhost:5000/a", DaemonImage("localhost:5000/a:latest")),
        (f"docker-daemon:{DIGEST}", DaemonImage(DIGEST)),
        ("docker-archive:a b.tar:c:1", ArchiveImage(Path("a b.tar"), "c:1")),
        (" oci:镜像:1\n", LayoutImage(Path("镜像"), "1")),
    ],
)
def test_a_reference_is_read_and_written_back(text, expected):
    assert parse_reference(text) == expected == parse_reference(str(expected))


@pytest.mark.parametrize(
    "text",
    [
        *("", "A", "a:", "a\nRUN x", "https://a.b/c", "oci:", "oci-archive:a", "a.b/../c"),
        *("a.b:99999/c", "[:::]/a", "a" * 500 + "!", f"docker-daemon:a@{DIGEST[:-1]}"),
    ],
)
def test_what_is_no_reference_is_refused(text):
    with pytest.raises(BadInput, match="doesn't name an image"):
        parse_reference(text)
