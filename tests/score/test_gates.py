import hashlib

import pytest

from tests.score.traces import rounds_of, score
from tests.speculation.snapshots import page

# Ten rounds and three accepted tokens, two at position 0. The model wrote 14 tokens.
TRACE = rounds_of("a", [2, 1, *[0] * 8])
BEFORE = page(100, 50, (40, 10))


def live(folder, after):
    (folder / "before").write_text(BEFORE)
    (folder / "after").write_text(after)
    return ["--live", folder / "before", folder / "after"]


@pytest.mark.parametrize(
    ("expect", "tolerance", "status"),
    [(0.4, 0.1, 0), (0.2, 0.1, 0), (0.3, 0, 0), (0.4001, 0.1, 1), (0.1999, 0.1, 1)],
)
def test_the_fixed_reference_passes_exactly_on_its_edges(tmp_path, expect, tolerance, status):
    """In floating point, 0.4 - 0.3 is more than 0.1."""
    options = ["--expect", expect, "--tolerance", tolerance]
    found = score(tmp_path, TRACE, options=options, status=status)
    assert found["status"] == ("PASS", "FAIL")[status]


@pytest.mark.parametrize(
    ("accepted", "status", "reason"),
    [(400, 0, ""), (401, 1, "the drafter"), (100, 0, ""), (99, 1, "its image")],
)
def test_the_tripwire_works_both_ways(tmp_path, accepted, status, reason):
    options = live(tmp_path, page(114, 1050, (40 + accepted, 10)))
    [gate] = score(tmp_path, TRACE, options=options, status=status)["gates"]
    assert gate["status"] == ("PASS", "FAIL")[status]
    assert gate["reason"].endswith(reason)


@pytest.mark.parametrize(
    ("after", "reason"),
    [
        (page(14, 10, (2, 1)), "reset"),
        (page(115, 60, (42, 11)), "foreign traffic"),
        (page(114, 50, (40, 10)), "drafted nothing"),
    ],
)
def test_a_doubtful_live_reference_is_inconclusive(tmp_path, after, reason):
    found = score(tmp_path, TRACE, options=live(tmp_path, after), status=5)
    assert found["status"] == "INCONCLUSIVE"
    assert reason in found["error"]["message"]


def test_a_live_reference_is_stored_with_the_hashes_of_its_snapshots(tmp_path):
    stored = tmp_path / "reference.json"
    options = [*live(tmp_path, page(1100, 550, (140, 10))), "--own-tokens", 980]
    first = score(tmp_path, TRACE, options=[*options, "--save-reference", stored])
    again = score(tmp_path, TRACE, options=["--reference", stored])
    assert (again["status"], again["live"]) == ("PASS", first["live"])
    assert again["live"]["before_sha256"] == hashlib.sha256(BEFORE.encode()).hexdigest()
    assert again["inputs"]["reference"]["sha256"] == hashlib.sha256(stored.read_bytes()).hexdigest()


def test_only_the_chosen_split_binds(tmp_path):
    gate, held_out = ["--expect", 0.3, "--tolerance", 0], rounds_of("b", [2, 0], split="test")
    assert score(tmp_path, TRACE, held_out, options=gate)["status"] == "PASS"
    assert score(tmp_path, held_out, options=gate)["status"] == "INFORMATION"
    score(tmp_path, TRACE, held_out, options=[*gate, "--split", "test"], status=1)
    found = score(tmp_path, TRACE, options=[*gate, "--split", "tset"], status=2)
    assert found["error"]["hint"] == "Its splits: dev."


@pytest.mark.parametrize("text", ["<html>Not found</html>", "", "up 1\n", "vllm:x{ 1"])
def test_a_page_that_is_not_vllms_metrics_is_refused(tmp_path, text):
    found = score(tmp_path, TRACE, options=live(tmp_path, text), status=2)
    assert found["error"]["message"].startswith(f"{tmp_path}/after: ")


def test_counters_whose_sum_would_overflow_are_ignored(tmp_path):
    huge = "".join(f'vllm:generation_tokens_total{{engine="{n}"}} 1e308\n' for n in (8, 9))
    score(tmp_path, TRACE, options=live(tmp_path, page(114, 60, (42, 11)) + huge))


def test_a_reference_is_not_saved_under_the_name_of_standard_output(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = [*live(tmp_path, page(114, 60, (42, 11))), "--save-reference", "-"]
    assert "needs a file" in score(tmp_path, TRACE, options=options, status=2)["error"]["message"]
