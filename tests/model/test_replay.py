"""`patcher replay`, and the files that it reads and writes."""

import json
import stat
import sys
import tempfile
from pathlib import Path

import pytest

from overlays.models.qwen3_5_mtp.payload.replay import records
from patcher.rehearsal.stage import set_stage
from tests.model.scenarios import prompt
from tests.support import patcher, patcher_json, write

SEQUENCES = [
    {"id": "long", "family": "x", "tokens": prompt(70, 0) + list(b"abcabbcaacb"), "gen_start": 70},
    {"id": 2, "split": "test", "tokens": list(b"hi") + list(b"ccbaabca"), "gen_start": 1},
    {"id": "short", "tokens": list(b"ab"), "gen_start": 1},
]
LINES = "".join(json.dumps(sequence) + "\n" for sequence in SEQUENCES)
DRAFTER = {"model": "m"}


@pytest.mark.thorough
def test_a_replay_stops_at_its_deadline_resumes_and_has_every_position(
    roots, tree, checkpoints, reference, tmp_path, monkeypatch
):
    model, trace = checkpoints("moe"), tmp_path / "trace.jsonl"
    write(tmp_path / "in.jsonl", LINES)
    own = ["replay", tmp_path / "in.jsonl", trace, "--model", model, "--mtp", 3]
    words = [*own, "--root", roots(tree, patched=True)]
    engine = "--", "--max-model-len", 128
    patcher(*words, "--deadline", 0, *engine, status=5)
    assert trace.read_text() == ""
    patcher(*words, *engine)
    whole = trace.read_text()
    found = {line["id"]: line for line in map(json.loads, whole.splitlines())}
    for sequence in SEQUENCES:
        expected = reference.drafts(model, sequence["tokens"], sequence["gen_start"], 3)
        assert found[sequence["id"]].items() >= {**sequence, "drafts": expected}.items()
    assert stat.S_IMODE(trace.stat().st_mode) == 0o600
    patcher("score", trace, "--check")
    assert patcher_json("score", trace)["accepted_all_positions"] is not None

    trace.write_text(whole[:-20])  # As a kill leaves it.
    # Without --root. This installation's own kernels happen to be the stand-ins.
    with tempfile.TemporaryDirectory() as folder:
        stage = set_stage(Path(folder), roots(tree, patched=True), "cpu", [])
        for name, value in stage.environment().items():
            monkeypatch.setenv(name, value)
        with stage.lifeline():
            ran = patcher(*own, "--python", stage.python(print), *engine, "--dtype", "float32")
    assert f"vllm from {folder}/site/vllm" in ran.stderr
    assert trace.read_text() == whole


def test_an_installation_without_vllm_or_the_overlay_is_refused(tmp_path, monkeypatch):
    write(tmp_path / "in.jsonl", LINES)
    words = ["replay", tmp_path / "in.jsonl", tmp_path / "out", "--model", tmp_path, "--mtp", 1]
    words += ["--python", sys.executable]
    assert "has no vllm" in patcher(*words, status=4).stderr
    write(tmp_path / "site/vllm/__init__.py", "")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    assert "site/vllm lacks the overlay" in patcher(*words, status=3).stderr


def test_an_unpatched_tree_is_refused(sandbox, tmp_path):
    write(tmp_path / "in.jsonl", LINES)
    words = tmp_path / "in.jsonl", tmp_path / "out", "--model", tmp_path, "--mtp", 1
    assert "patcher apply" in patcher("replay", *words, "--root", sandbox, status=3).stderr


def read(path, data):
    path.write_bytes(data)
    return records.read_sequences(path, 265, 128)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sequences_read_however_they_were_saved(tmp_path, encoding):
    assert read(tmp_path / "in", LINES.replace("\n", "\r\n\r\n").encode(encoding)) == SEQUENCES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('{"id": 2, "tokens": [1, 2], "gen_start": 1}', "on an earlier line"),
        ('{"id": 3, "tokens": [1, 265], "gen_start": 1}', "from 0 to 264"),
        ('{"id": 3, "tokens": [1, 2], "gen_start": 0}', "`gen_start` is 0"),
        (json.dumps({"id": 3, "tokens": [1] * 130, "gen_start": 1}), "--max-model-len is 128"),
        ("[]", "expected an object"),
        ("{", "Expecting"),
        ("[" * 100_000, "recursion"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(records.BadInput, match=f"line 4: .*{message}"):
        read(tmp_path / "in", (LINES + line).encode())


def test_a_trace_of_another_head_or_other_tokens_is_left_alone(tmp_path):
    path = Path(tmp_path, "trace")
    records.Trace(path, DRAFTER).add(SEQUENCES[0], {69: [1]})
    before = path.read_bytes()
    assert records.Trace(path, DRAFTER).lacking(SEQUENCES) == SEQUENCES[1:]
    for drafter, sequences in [
        ({"model": "n"}, SEQUENCES),
        (DRAFTER, [{**SEQUENCES[0], "gen_start": 3}]),
    ]:
        with pytest.raises(records.BadInput, match="line 1 is not from a replay"):
            records.Trace(path, drafter).lacking(sequences)
    assert path.read_bytes() == before


def test_another_file_is_not_taken_for_a_torn_trace(tmp_path):
    write(tmp_path / "notes", "my notes")
    with pytest.raises(records.BadInput):
        records.Trace(tmp_path / "notes", DRAFTER).lacking(SEQUENCES)
    assert (tmp_path / "notes").read_text() == "my notes"


def test_two_replays_dont_share_a_trace(tmp_path):
    first = records.Trace(tmp_path / "trace", DRAFTER)
    with pytest.raises(records.BadInput, match="Another replay"):
        records.Trace(tmp_path / "trace", DRAFTER)
    assert first.lacking(SEQUENCES) == SEQUENCES
