"""Options, limits and reports."""

import base64
import itertools
import json
import shlex
import socket
from xml.etree import ElementTree

import httpx
import pytest

from patcher.client.endpoint import parse_endpoint
from patcher.client.redaction import Redactor
from tests.smoke.fake import Quirk, serving
from tests.smoke.smoking import answers, outcomes, says, smoke
from tests.support import patcher, patcher_json, write

KEY = 'sk-9f/Qz"7Lm+4Xw2Rt8Vb'
TO_THE_FAKE = ("--url", "{url}")


@pytest.fixture
def closed_url():
    """A port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.mark.parametrize(
    ("given", "url", "is_local"),
    [
        ("localhost:8000", "http://localhost:8000", True),
        ("http://127.0.0.2:8000/v1/", "http://127.0.0.2:8000", True),
        ("http://[::1]:8000/v1/chat/completions", "http://[::1]:8000", True),
        ("https://me:pw@models.test/llm/v1", "https://models.test/llm", False),
    ],
)
def test_forms_of_a_url(given, url, is_local):
    endpoint = parse_endpoint(given, None)
    assert (endpoint.url, endpoint.is_local) == (url, is_local)


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        (*TO_THE_FAKE, "--rehearse"),
        ("--url", ""),
        ("--url", "ftp://127.0.0.1"),
        ("--url", "http://127.0.0.1:99999"),
        ("--url", "http://me:hunter2/x@127.0.0.1"),
        ("--url", "{url}?key=hunter2"),
        (*TO_THE_FAKE, "--api-key", "hunter2\nx"),
        (*TO_THE_FAKE, "--", "--api-key", "hunter2"),
        (*TO_THE_FAKE, "--only", "chatt"),
        (*TO_THE_FAKE, "--suite", "nothing"),
        (*TO_THE_FAKE, "--model", "other"),
        (*TO_THE_FAKE, "--timeout", "nan"),
        (*TO_THE_FAKE, "--deadline", "0"),
        (*TO_THE_FAKE, "--kernels"),
        (*TO_THE_FAKE, "--junit", "."),
    ],
)
def test_bad_usage(arguments):
    with serving() as server:
        result = patcher("smoke", *(word.format(url=server.url) for word in arguments), status=2)
    assert "hunter2" not in result.output
    assert not any(request.command == "POST" for request in server.seen)


def test_loopback_takes_no_proxy(monkeypatch, closed_url):
    for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(name, closed_url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert smoke("--only", "chat")["ok"]


def test_an_unreachable_server_and_the_cause_in_its_log(closed_url, tmp_path):
    log = write(tmp_path / "log", "api_server.py: error: unrecognized arguments: --x\nbye\n")
    junit = write(tmp_path / "junit.xml", "from an earlier run")
    result = patcher("smoke", "--url", closed_url, "--log", log, "--junit", junit, status=4)
    assert "can't be reached" in result.stderr
    assert "line 1: api_server.py: error: unrecognized arguments: --x" in result.stdout
    assert ElementTree.parse(junit).getroot().get("failures") == "1"


def test_it_waits_for_a_server_that_is_starting():
    asked = itertools.count()
    smoke("--only", "chat", intercept=answers(503, b"", to="/"), status=4)
    smoke("--only", "chat", "--wait", 60, intercept=lambda h: not next(asked) and h.send(503, b""))


@pytest.mark.parametrize("how", ["dies", "hangs"])
def test_once_the_server_is_gone_the_rest_is_not_run(how):
    report = smoke("--only", "bad-b*,bad-model", "--timeout", 0.5, after_refusal=how, status=1)
    assert outcomes(report) == {"bad-body": "failed", "bad-model": "not run"}


def trickles(handler):
    if "Italy" not in handler.raw:
        return False
    handler.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
    while not handler.wait_for_hangup(0.01):
        handler.wfile.write(b": keep-alive\n\n")
    return True


def test_keep_alives_do_not_stretch_the_timeout():
    only = ("--only", "chat-stream,chat-turns")
    report = smoke(*only, "--timeout", 0.5, intercept=trickles, status=1)
    assert outcomes(report) == {"chat-stream": "failed", "chat-turns": "passed"}


def test_a_run_that_the_deadline_cuts_is_inconclusive():
    only = ("--only", "chat-stream,chat-turns")
    report = smoke(*only, "--deadline", 0.1, intercept=trickles, status=5)
    assert set(outcomes(report).values()) == {"not run"}


def test_the_command_of_a_failure_repeats_its_request():
    with serving(Quirk(choice=says("No."))) as server:
        report = patcher_json("smoke", "--url", server.url, "--only", "other-scripts", status=1)
        words = shlex.split(report["checks"][0]["repeat"])
        assert words[-1] == server.seen[-1].raw
        assert "No." in httpx.post(words[2], content=words[-1], trust_env=False).text


def test_reports_survive_any_bytes(tmp_path):
    noise = bytes(range(256)) + "]]>\x1b[2J\ufffe\uffff".encode() + b"\xed\xa0\x80"
    with serving(Quirk(intercept=answers(500, noise, to="France"))) as server:
        arguments = ("--url", server.url, "--only", "models,chat,log-errors")
        result = patcher("smoke", *arguments, "--junit", tmp_path / "junit.xml", status=1)
    assert "1 passed, 0 passed on a scripted reply, 1 skipped, 1 failed" in result.stdout
    assert "\0" not in result.output
    cases = ElementTree.parse(tmp_path / "junit.xml").iter("testcase")
    assert {case.get("name"): [child.tag for child in case] for case in cases} == {
        "models": [],
        "chat": ["failure"],
        "log-errors": ["skipped"],
    }


@pytest.mark.parametrize("form", [(), ("--json",)])
@pytest.mark.parametrize(("path", "code", "status"), [("/chat", 500, 1), ("/models", 401, 2)])
@pytest.mark.parametrize("way", ["option", "variable", "url"])
def test_no_secret_reaches_a_report(tmp_path, monkeypatch, way, path, code, status, form):
    def echoes(handler):
        said = {"error": f"{handler.headers['Authorization']} is not {KEY[:12]}..., or {KEY}"}
        return path in handler.path and handler.send(code, said)

    log = write(tmp_path / "log", f"ValueError: CUDA out of memory {KEY} api_key='another-key'")
    arguments = ["--only", "chat,log-errors", "--log", log, "--junit", tmp_path / "junit.xml"]
    login = base64.b64encode(f"someone:{KEY}".encode()).decode()
    with serving(Quirk(intercept=echoes)) as server:
        url = httpx.URL(server.url)
        if way == "url":
            url = url.copy_with(username="someone", password=KEY)
        elif way == "variable":
            monkeypatch.setenv("PATCHER_API_KEY", KEY)
        else:
            arguments += ["--api-key", KEY]
        result = patcher("smoke", "--url", url, *arguments, *form, status=status)
    sent = {request.headers["Authorization"] for request in server.seen}
    assert sent == {f"Basic {login}" if way == "url" else f"Bearer {KEY}"}
    shown = result.output + (tmp_path / "junit.xml").read_text()
    assert "[hidden]" in shown
    for secret in ("sk-9f", "4Xw2", "someone", login[:12], "another-key"):
        assert secret not in shown


def test_a_secret_is_hidden_before_the_text_is_cut():
    redact = Redactor([KEY])
    for length in range(1180, 1200):
        assert "sk" not in redact.excerpt("x" * length + json.dumps(KEY))
