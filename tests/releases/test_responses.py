"""/v1/responses on later releases: ours where a release has none, or where it is asked for."""

import pytest

from tests.overlays.conversations import REPLIES
from tests.overlays.parser.parsing import CASES
from tests.overlays.responses.asking import check_case, post, steps_in
from tests.servers import PARSERS, started
from tests.support import copy_root, patcher_json


def state_after(root, *options):
    overlays = patcher_json("apply", "--root", root, *options)["overlays"]
    return next(overlay["state"] for overlay in overlays if overlay["name"] == "responses-api")


@pytest.mark.thorough
@pytest.mark.parametrize(("version", "has_own"), [("0.7.3", False), ("0.15.1", True)])
def test_it_serves_the_cases_and_tells_a_long_prompt(wheels, tmp_path, version, has_own):
    root = copy_root(wheels(version, patched=True), tmp_path / "root")
    assert state_after(root, "--dry-run") == ("needless" if has_own else "applied")
    if has_own:
        assert state_after(root, "--with", "responses-api") == "applied"
    with started(tmp_path, root, *PARSERS, replies=REPLIES) as server:
        for case in CASES[::4]:
            check_case(server, case)
        last = steps_in(post(server, "a" * 40_000, stream=True))[-1]
        assert last["response"]["error"]["code"] == "context_length_exceeded"
