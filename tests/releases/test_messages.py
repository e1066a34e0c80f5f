"""/v1/messages on later releases: ours where a release has none, or where it is asked for."""

import pytest

from tests.overlays.conversations import REPLIES
from tests.overlays.messages.asking import check_a_session, check_case, client_of
from tests.overlays.parser.parsing import CASES
from tests.releases.proofs import OUR_PARSERS
from tests.servers import PARSERS, started
from tests.support import copy_root, patcher_json


def state_after(root, *options):
    overlays = patcher_json("apply", "--root", root, *OUR_PARSERS, *options)["overlays"]
    return next(overlay["state"] for overlay in overlays if overlay["name"] == "messages-api")


@pytest.mark.thorough
def test_ours_is_served_where_it_is_lacking_or_asked_for(wheels, release, tmp_path):
    root = copy_root(wheels(release, patched=True), tmp_path / "root")
    has_own = [int(number) for number in release.split(".")[:3]] > [0, 11, 0]
    assert state_after(root) == ("needless" if has_own else "applied")
    if has_own:
        assert state_after(root, "--with", "messages-api") == "applied"
    with started(tmp_path, root, *PARSERS, replies=REPLIES) as server:
        check_a_session(server)
        client = client_of(server)
        for case in CASES[::6]:
            check_case(client, case)
