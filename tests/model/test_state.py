"""The engine's answers against transformers', in fp32, with and without drafts."""

import contextlib
import os

import pytest

from tests.model.scenarios import (
    CROWDED,
    SCENARIOS,
    Trial,
    chunked_prefill,
    mixed_batches,
    prompt,
    several_choices,
    speculating,
)

ON_REQUEST = pytest.mark.skipif(
    not os.environ.get("PATCHER_TEST_EVERY_SETTING"), reason="PATCHER_TEST_EVERY_SETTING is not set"
)


def setting(kind, drafts, ranks=1, thorough=True, on_request=False):
    marks = [pytest.mark.thorough] * thorough + [ON_REQUEST] * on_request
    return pytest.param(kind, drafts, ranks, marks=marks, id=f"{kind}-k{drafts}-tp{ranks}")


@pytest.mark.parametrize(
    ("kind", "drafts", "ranks"),
    [
        setting("dense", 0, thorough=False),
        setting("moe", 2, thorough=False),
        setting("moe", 0),
        setting("dense", 1),
        setting("dense", 3),
        setting("moe", 4),
        # Between them, these have each pair of a kind, a number of ranks, and drafts or none.
        setting("moe", 0, 2),
        setting("dense", 2, 2),
        setting("dense", 0, 4),
        setting("moe", 3, 4),
        setting("dense", 0, 2, on_request=True),
        *(setting("moe", drafts, 4, on_request=True) for drafts in (0, 1)),
        *(setting("dense", drafts, 4, on_request=True) for drafts in (2, 4)),
    ],
)
def test_each_scenario_gives_transformers_answers(
    engine, new_engine, reference, checkpoints, kind, drafts, ranks
):
    with contextlib.nullcontext(engine) if ranks == 1 else new_engine() as own:
        own.start(checkpoints(kind), tensor_parallel_size=ranks, **CROWDED, **speculating(drafts))
        trial = Trial(own, reference, checkpoints(kind))
        for scenario in SCENARIOS:
            scenario(trial)
    # Rounds ended after every number of drafts, from none to all.
    assert set(trial.rounds) == set(range(drafts + 1) if drafts else ())


def test_without_chunks_or_caching(start):
    trial = start("moe", **speculating(2))
    seen = trial.run(*({"prompt": prompt(length, 0)} for length in (5, 200, 200)))
    assert seen["cached"] == [0, 0, 0]


@pytest.mark.thorough
@pytest.mark.parametrize("size", [8, 32])
def test_blocks_of_other_sizes(start, size):
    blocks = {"block_size": size, "num_gpu_blocks_override": 640 // size}
    trial = start("moe", **{**CROWDED, **blocks}, **speculating(2))
    for scenario in (chunked_prefill, mixed_batches, several_choices):
        scenario(trial)


def test_chunks_need_not_end_on_a_block(start):
    chunked_prefill(start("dense", enable_chunked_prefill=True, max_num_batched_tokens=37))


@pytest.mark.parametrize("pool", ["ssm_state", "conv_state"])
def test_these_tests_notice_a_dropped_state(start, pool):
    trial = start("dense", **CROWDED)
    trial.engine.evaluate(f"""
apply = runner.apply_cache_ops
def forget(step):
    apply(step)
    if step.prefills:
        for layer in runner.caches.states.{pool}:
            layer[step.prefills[0].src_slot] = 0
runner.apply_cache_ops = forget
""")
    trial.run({"prompt": prompt(96, "one chunk")})
    with pytest.raises(AssertionError, match="differ"):
        trial.run({"prompt": prompt(120, "two chunks")})


def test_these_tests_notice_a_missing_rollback(start):
    trial = start("dense", **speculating(2))
    trial.engine.evaluate("""
from vllm._overlays.qwen3_5_model.core.request_state import RequestState
decode = RequestState.decode
def after_all_drafts(self, sequence, copies):
    is_first = sequence.seq_id not in self._decoding
    found = decode(self, sequence, copies)
    return found if is_first else found._replace(src_slot=found.dst_slot + 2)
patch(RequestState, "decode", after_all_drafts)
""")
    with pytest.raises(AssertionError, match="differ"):
        trial.run({"prompt": prompt(20, 0), "max_tokens": 24})


def test_the_state_cache_is_bounded_and_a_hit_without_a_state_recomputes(start):
    trial = start("dense", environment={"PATCHER_SAVED_STATES": "2"}, enable_prefix_caching=True)
    requests = [{"prompt": prompt(40, seed), "max_tokens": 2} for seed in range(3)]
    assert [trial.run(request)["cached"] for request in requests] == [[0], [0], [0]]
    assert [trial.run(request)["cached"] for request in requests[::-1]] == [[32], [32], [0]]


def test_a_prompts_log_probabilities_skip_nothing(start):
    trial = start("dense", **CROWDED)
    tokens = prompt(150, 0)
    trial.run({"prompt": tokens})
    [answer] = trial.run({"prompt": tokens, "prompt_logprobs": 0})["answers"]
    expected = trial.expected(tokens[:-1], 1)[range(149), tokens[1:]]
    assert answer["cached"] == 0
    assert answer["prompt_logprobs"] == pytest.approx(expected.tolist(), abs=1e-3)
