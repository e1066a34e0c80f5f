"""doctor checks every operation that our model issues."""

from pathlib import Path

import pytest

from patcher.doctor.rounds import PROBE
from patcher.rehearsal.small_qwen import write_small_qwen
from tests.model.reference import engine_in
from tests.model.scenarios import CROWDED, prompt, speculating

WATCH = f"""
import sys
sys.path += [{str(PROBE)!r}, {str(Path(__file__).with_name("inside"))!r}]
import issued
runner.recorder = issued.Recorder()
for name in ("apply_cache_ops", "run_step", "sample"):
    patch(runner, name, runner.recorder.watching(getattr(runner, name)))
"""
MOST_FORMS = """
from vllm._overlays.qwen3_5_model.platform.forms import OPERATIONS
result = max(len(operation.forms) for operation in OPERATIONS.values())
"""
TAKE_FORM = """
from vllm._overlays.qwen3_5_model.platform.forms import OPERATIONS
for operation in OPERATIONS.values():
    operation.use([*operation.forms][{turn} % len(operation.forms)])
"""
SAMPLED = {"temperature": 1, "top_k": 5, "top_p": 0.9, "min_p": 0.01, "seed": 0, "n": 2}
PENALISED = {"presence_penalty": 1, "repetition_penalty": 1.2, "min_tokens": 2, "logprobs": 2}


def serve(engine, turn):
    """Greedy and sampled, alone and together, in chunks, after a prefix hit and after a fork."""
    long, short = prompt(131, turn), prompt(9, turn)
    engine.run([{"prompt": long, "max_tokens": 4, "logprobs": None}])
    requests = [
        {"prompt": long + short, **SAMPLED},
        {"prompt": short, "prompt_logprobs": 1, **PENALISED},
        {"prompt": short[:4], "logprobs": None, "arrive": 2},
        {"prompt": short * 4, "images": [[3, turn, 4, 5]]},
    ]
    engine.run([{"max_tokens": 4, **request} for request in requests])


@pytest.mark.parametrize(
    ("architecture", "drafts"),
    [
        ("Qwen3_5MoeForConditionalGeneration", 2),
        pytest.param("Qwen3_5MoeForConditionalGeneration", 0, marks=pytest.mark.thorough),
        pytest.param("Qwen3_5ForConditionalGeneration", 0, marks=pytest.mark.thorough),
    ],
)
def test_the_model_issues_no_operation_that_doctor_leaves_out(
    roots, tmp_path, architecture, drafts
):
    write_small_qwen(tmp_path / "model", architecture)
    with engine_in(roots(patched=True)) as engine:
        engine.start(tmp_path / "model", dtype="float16", **CROWDED, **speculating(drafts))
        engine.evaluate(WATCH)
        for turn in range(engine.evaluate(MOST_FORMS)):
            engine.evaluate(TAKE_FORM.format(turn=turn))
            serve(engine, turn)
        used = set(engine.evaluate("result = sorted(runner.recorder.seen)"))
        checked = set(engine.evaluate("import issued; result = issued.by_doctor()"))
    assert {"mm float16", "bmm float32", "exponential float32"} <= used
    assert used <= checked, f"The probe's operations.py lacks: {', '.join(sorted(used - checked))}"
