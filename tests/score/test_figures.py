import hashlib
import json
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patcher.score.scoring import Request
from patcher.score.scoring import score as score_request
from patcher.score.trace import Record
from tests.score.traces import rounds_of, score, sequence, write_trace
from tests.support import patcher, patcher_json

FORMAT_1 = Path(__file__).with_name("format_1")


def test_the_worked_example(tmp_path):
    """Rounds start at 1, 4, 5 and 7. The last runs past the end while it matches."""
    found = score(tmp_path, sequence("a", [2, 1, 2, 0, 1, 2, 2]))
    assert (found["rounds"], found["accepted_per_round"]) == (3, 1.0)
    assert found["per_position"] == [2 / 3, 1 / 3]
    assert found["conditional"] == [2 / 3, 1 / 2]
    assert found["accepted_all_positions"] == 8 / 6
    assert (found["status"], found["ci95"]) == ("INFORMATION", [1.0, 1.0])
    digest = hashlib.sha256((tmp_path / "trace.jsonl").read_bytes()).hexdigest()
    assert found["inputs"]["trace"]["sha256"] == digest


def test_round_starts_alone_are_enough(tmp_path):
    one = sequence("a", [2, 1, 2, 0, 1, 2, 2])
    one["drafts"] = {key: one["drafts"][key] for key in "1457"}
    found = score(tmp_path, one)
    assert (found["rounds"], found["accepted_all_positions"], found["notes"]) == (3, None, [])


def plainly(record):
    """The definition, a token at a time."""
    position, matches = record.gen_start - 1, []
    while position <= len(record.tokens) - 3:
        match = 0
        for draft in record.drafts[position]:
            if position + 2 + match == len(record.tokens):
                return matches
            if draft != record.tokens[position + 2 + match]:
                break
            match += 1
        matches.append(match)
        position += match + 1
    return matches


@given(st.data(), st.lists(st.integers(0, 1), min_size=1, max_size=20), st.integers(1, 4))
def test_any_sequence_is_scored_by_the_definition(tmp_path_factory, data, tokens, depth):
    block = st.lists(st.integers(0, 1), min_size=depth, max_size=depth)
    drafts = {position: data.draw(block) for position in range(len(tokens) - 2)}
    start = data.draw(st.integers(1, len(tokens)))
    record = Record(id=1, tokens=tokens, gen_start=start, drafts=drafts)
    path = tmp_path_factory.getbasetemp() / "any.jsonl"
    path.write_bytes(msgspec.json.encode(record))
    found, matches = score_request(Request(path)), plainly(record)
    assert found["rounds"] == len(matches)
    if matches:
        shares = [sum(match > i for match in matches) / len(matches) for i in range(depth)]
        assert found["per_position"] == shares


def test_families_contexts_and_splits(tmp_path):
    found = score(
        tmp_path,
        rounds_of("a", [0, 2, 0], start=2000, family="code"),  # At 1999, 2000 and 2003.
        rounds_of("b", [1, 0], start=15_999, family="chat", split="Dev"),  # At 15998 and 16000.
        rounds_of("c", [2, 2, 2, 0], split="test"),
    )
    figures = {
        key: {name: tuple(group.values()) for name, group in found[key].items()}
        for key in ("by_family", "by_context", "by_split")
    }
    assert figures == {
        "by_family": {"chat": (2, 0.5), "code": (3, 2 / 3)},
        "by_context": {
            "0-1999": (1, 0),
            "2000-7999": (2, 1),
            "8000-15999": (1, 1),
            "16000+": (1, 0),
        },
        "by_split": {"dev": (5, 0.6), "test": (4, 1.5)},
    }


def test_the_interval_depends_on_the_seed_and_not_on_the_order(tmp_path):
    many = [rounds_of(n, [n % 3] * n + [0]) for n in range(12)]
    interval = score(tmp_path, *many)["ci95"]
    assert score(tmp_path, *reversed(many))["ci95"] == interval
    assert score(tmp_path, *many, options=["--seed", 1])["ci95"] != interval


def test_two_drafters_are_compared_by_block_and_by_position(tmp_path):
    theirs = [sequence("b", [0, 0]), sequence("a", [1, 0, 0, 1, 0, 0])]
    other = write_trace(tmp_path / "other.jsonl", *theirs)
    ours = [sequence("a", [2, 1, 0, 1, 0, 0]), sequence("b", [0, 0])]
    found = score(tmp_path, *ours, options=["--against", other])["against"]
    assert (found["blocks"], found["equal_blocks"]) == (8, 6 / 8)
    assert found["equal_per_position"] == [7 / 8, 7 / 8]
    assert found["difference"] == pytest.approx(3 / 5 - 2 / 6)
    assert found["difference_ci95"] == [0, 0.5]
    assert "75.0% of 8" in patcher("score", tmp_path / "trace.jsonl", "--against", other).stdout


@pytest.mark.parametrize(
    ("theirs", "message"),
    [(sequence("b", [0, 0]), "in only one"), (sequence("a", [0, 0, 0]), "differ in the tokens")],
)
def test_drafters_on_other_sequences_are_not_compared(tmp_path, theirs, message):
    other = write_trace(tmp_path / "other.jsonl", theirs)
    found = score(tmp_path, sequence("a", [0, 0]), options=["--against", other], status=2)
    assert message in found["error"]["message"]


def test_format_1_keeps_its_keys_and_values(monkeypatch):
    monkeypatch.chdir(FORMAT_1)
    found = patcher_json("score", "trace.jsonl", "--reference", "reference.json")
    assert json.loads(Path("result.json").read_text()).items() <= found.items()
