import functools
import os

import pytest

from tests.overlays.conversations import REPLIES
from tests.releases.proofs import OUR_PARSERS
from tests.releases.wheels import unpack
from tests.servers import PARSERS
from tests.support import copy_root, patcher, patcher_json

# Three layouts, and both engines. `make matrix` takes every release.
_SERVED = [
    pytest.param("0.7.3", marks=pytest.mark.thorough),
    "0.11.2",
    pytest.param("0.15.1", marks=pytest.mark.thorough),
]


@pytest.fixture(
    scope="session", params=os.environ.get("PATCHER_TEST_RELEASES", "").split() or _SERVED
)
def release(request):
    return request.param


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """Makes each root once: as published, or patched with our parsers. Copy one to write in it."""
    home = tmp_path_factory.mktemp("wheels")

    @functools.cache
    def make(version, patched):
        if not patched:
            return unpack(version, home / version)
        root = copy_root(make(version, False), home / f"{version}-patched")
        if patcher_json("apply", "--root", root)["needs_nothing"]:
            patcher("apply", "--root", root, *OUR_PARSERS)
        return root

    return lambda version, *, patched=False: make(version, patched)


@pytest.fixture
def server(servers, wheels, release):
    """The release's own API server, patched, with a scripted engine that says REPLIES."""
    root = wheels(release, patched=True)
    return servers.get(root, *PARSERS, replies=REPLIES)
