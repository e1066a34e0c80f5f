"""The Open Responses compliance suite, from a checkout that the user names."""

import json
import os
from pathlib import Path

import pytest

from tests.agents.harness import KEY, Agent, run
from tests.overlays.parser.parsing import call

CHECKOUT = os.environ.get("PATCHER_TEST_OPENRESPONSES")
pytestmark = pytest.mark.skipif(not CHECKOUT, reason="PATCHER_TEST_OPENRESPONSES is not set")

# The rest need WebSocket or /responses/compact, or send no request.
CASES = (
    *("basic-response", "assistant-phase", "streaming-response", "system-prompt"),
    *("tool-calling", "image-input", "multi-turn"),
)
REPLIES = {
    "weather like": f"Ask.\n</think>\n\n{call('get_weather', location='San Francisco, CA')}",
    "<|im_start|>user": "Easy.\n</think>\n\nHere you are.",
}


def test_the_cases_for_a_stateless_server_pass(roots, tree, tmp_path):
    suite = str(Path(CHECKOUT).resolve() / "bin/compliance-test.ts")
    options = "-u", "{url}/v1", "-k", KEY, "-m", "llm", "--json", "--filter", ",".join(CASES)
    agent = Agent(["bun", "run", "--no-install", suite, *options], {"DO_NOT_TRACK": "1"})
    session = run(agent, roots(tree, patched=True), tmp_path, REPLIES, window=8192)
    results = json.loads(session.output)["results"]
    found = {result["id"]: result.get("errors") or result["status"] for result in results}
    assert found == dict.fromkeys(CASES, "passed")
