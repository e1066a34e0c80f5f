import json

from tests.card.figures import RECORDED, current_figures, fallen
from tests.card.qwen import TEXT


def test_no_estimate_of_our_model_has_fallen_by_a_tenth(roots, tmp_path):
    recorded = json.loads(RECORDED.read_text())
    assert fallen(recorded, current_figures(roots(patched=True), tmp_path)) == {}


def test_a_lower_rate_and_a_longer_wait_are_falls():
    recorded = {"tokens/s": 30, "seconds": 2}
    assert fallen(recorded, {"tokens/s": 26.9, "seconds": 2.23}).keys() == recorded.keys()
    assert fallen(recorded, {"tokens/s": 27.1, "seconds": 2.2}) == {}
    assert fallen(recorded, {"tokens/s": 60, "seconds": 1}) == {}


def test_the_sizes_are_qwens(qwen_files):
    config = json.loads((qwen_files / "Qwen3.6-35B-A3B.config.json").read_text())
    assert {key: config["text_config"][key] for key in TEXT} == TEXT
