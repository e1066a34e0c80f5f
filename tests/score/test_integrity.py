import json

import pytest

from patcher.score import trace
from tests.score.traces import score, sequence
from tests.support import patcher_json

SOUND = sequence("a", [2, 1, 2, 0, 1, 2, 2])


def changed(without="", **drafts):
    kept = {key: value for key, value in SOUND["drafts"].items() if key != without}
    return SOUND | {"id": "b", "drafts": kept | {key[1:]: value for key, value in drafts.items()}}


@pytest.mark.parametrize(
    ("line", "kind", "problem", "score_status"),
    [
        (SOUND, "duplicate", "'a' is also on line 1", 2),
        (json.dumps(changed(p99=[1, 2])).replace('"99"', '"4"'), "duplicate", "repeats 1", 2),
        (changed(without="4"), "gap", "a round starts at position 4", 2),
        (changed(without="2"), "gap", "position 2 has no drafts", 0),
        (changed(p3=[1]), "length", "position 3: expected 2 drafts, found 1", 2),
        (changed() | {"gen_start": 11}, "length", "expected 1 to 10, found 11", 2),
        (changed(p8=[1, 2]), "stray", "the last that can have any is 7", 0),
        (changed(p3=[1, "x"]), "format", "Expected `int`", 2),
        (changed(p3=[1, 10**30]), "format", "drafts", 2),
        (json.dumps(changed())[:-9], "format", "not one whole JSON object", 2),
        ('{"x":' + "[" * 100_000, "format", "not one whole JSON object", 2),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_flaw_is_found_with_its_line(tmp_path, line, kind, problem, score_status):
    path = tmp_path / "trace.jsonl"
    path.write_text(f"{json.dumps(SOUND)}\n\n{line if isinstance(line, str) else json.dumps(line)}")
    [flaw] = patcher_json("score", "--check", path, status=1)["flaws"]
    assert (flaw["line"], flaw["kind"]) == (3, kind)
    assert problem in flaw["problem"]
    scored = patcher_json("score", path, status=score_status)
    assert f"{path}:3: " in (scored["error"]["message"] if score_status else scored["notes"][0])


def test_a_sound_trace_passes(tmp_path):
    found = score(tmp_path, SOUND, changed() | {"family": "[code]"}, options=["--check"])
    assert (found["status"], found["positions"], found["every_position"]) == ("PASS", 14, True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\r\n", "\r", "\n\n"])
def test_a_trace_is_read_however_it_was_saved(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setattr(trace, "_BLOCK", 7)
    path = tmp_path / "trace.jsonl"
    path.write_bytes(newline.join(map(json.dumps, (SOUND, changed()))).encode(encoding))
    assert patcher_json("score", path)["rounds"] == 6


def test_an_empty_trace_and_an_endless_line_are_refused(tmp_path, monkeypatch):
    assert "found no sequence" in score(tmp_path, options=["--check"], status=2)["error"]["message"]
    monkeypatch.setattr(trace, "MAX_LINE_BYTES", 1 << 20)
    assert "limit of 1 MiB" in patcher_json("score", "/dev/zero", status=2)["error"]["message"]
