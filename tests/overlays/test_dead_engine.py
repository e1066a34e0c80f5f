"""When the engine dies, the client of each protocol is told in a form that it reads."""

import anthropic
import pytest

from tests.overlays.messages.asking import ROUTE, client_of, refusal, request_of
from tests.overlays.responses.asking import post
from tests.servers import IN_PROCESS, PARSERS, started
from tests.support import VLLM, copy_root, write

FATAL = """

def _fail_when_two_write(self, *args, schedule=Scheduler.schedule):
    if sum(one.get_seqs()[0].get_output_len() > 9 for one in self.running) == 2:
        raise ValueError("the card fell off the bus")
    return schedule(self, *args)

Scheduler.schedule = _fail_when_two_write
os.environ["VLLM_KEEP_ALIVE_ON_ENGINE_DEATH"] = "1"
"""
WORDS = "The engine has died"


def test_streams_and_later_requests_get_their_own_protocols_error(roots, tmp_path):
    root = copy_root(roots(patched=True), tmp_path / "root")
    scheduler = root / VLLM / "core/scheduler.py"
    write(scheduler, scheduler.read_text() + FATAL)
    replies = {"[endless]": "a" * 9000}
    with started(tmp_path, root, *PARSERS, IN_PROCESS, replies=replies) as server:
        request = request_of("[endless]", max_tokens=8000)
        asked = {"model": "llm", "input": "[endless]", "stream": True}
        with client_of(server).messages.stream(**request) as stream:
            *_, before, last = server.openai.responses.create(**asked)
            with pytest.raises(anthropic.APIStatusError, match=WORDS):
                stream.get_final_message()
        assert last.type == "response.failed"
        assert last.sequence_number > before.sequence_number
        assert WORDS in last.response.error.message
        assert refusal(server.http.post(ROUTE, json=request))[:2] == (500, "api_error")
        assert post(server, "?").json()["error"]["type"] == "server_error"
