"""Requests that crowd each other out get right answers, and leave nothing behind."""

import random

import pytest

from tests.model.scenarios import CROWDED, prompt, seeds, speculating

HELD = """
engine.step()
[scheduler] = engine.scheduler
blocks = scheduler.block_manager
result = [
    runner.layout.max_num_seqs - len(scheduler._free_slots),
    len(scheduler._requests),
    blocks.num_total_gpu_blocks - blocks.get_num_free_gpu_blocks(),
    blocks.num_total_cpu_blocks - blocks.get_num_free_cpu_blocks(),
]
"""
TWO = {"n": 2, "temperature": 1, "seed": 1}


def test_swapping_in_spares_a_block_that_is_about_to_be_copied(start):
    """The twins fill the same block in the step in which the last request could return."""
    small = {"max_model_len": 256, "max_num_seqs": 8, "num_gpu_blocks_override": 18}
    twin = {"prompt": prompt(16, "twin"), "max_tokens": 60}
    for length in (32, 48):
        assert start("dense", enable_prefix_caching=True, **small).run(
            *(twin, twin, {"prompt": prompt(100, "blocker"), "max_tokens": length}),
            {"prompt": prompt(70, "swapped"), "max_tokens": 50, **TWO},
        )["swapped"]


def test_a_request_can_be_dropped_while_it_is_swapped_out(start):
    trial = start("dense", **CROWDED)
    assert trial.run(
        {"prompt": prompt(270, "first"), "max_tokens": 90},
        {"prompt": prompt(280, "second"), "max_tokens": 80, "abort": 70, **TWO},
    )["swapped"]
    assert trial.engine.evaluate(HELD) == [0, 0, 0, 0]


def test_a_request_that_can_never_return_is_freed(start):
    engine = start("dense", max_model_len=256, num_gpu_blocks_override=20).engine
    choices = {"prompt": prompt(130, 1), "max_tokens": 40, **TWO, "n": 3}
    seen = engine.run([{"prompt": prompt(100, 0), "max_tokens": 60}, choices])
    assert len(seen["answers"][1]["choices"][0]["tokens"]) < 40
    assert engine.evaluate(HELD) == [0, 0, 0, 0]


@pytest.mark.parametrize("drafts", [0, 2])
def test_without_swap_space_one_request_fails_and_the_other_is_answered(start, drafts):
    trial = start("dense", num_gpu_blocks_override=72, swap_space=0, **speculating(drafts))
    requests = [{"prompt": prompt(481, seed), "max_tokens": 60, **TWO} for seed in range(2)]
    answered, failed = trial.engine.run(requests)["answers"]
    assert "--swap-space" in failed["failure"]
    for choice in answered["choices"]:
        assert len(choice["tokens"]) == 60
        trial.check(requests[0], choice)
    assert trial.engine.evaluate(HELD) == [0, 0, 0, 0]


def test_a_seed_gives_one_answer(start):
    seeds(start("dense", **CROWDED, **speculating(2)))


def test_drafts_do_not_change_a_seeded_answer(start):
    request = {"prompt": prompt(20, 0), "max_tokens": 30, **TWO}
    plain, drafted = (
        sorted(choice["tokens"] for choice in seen["answers"][0]["choices"])
        for seen in (start("dense", **speculating(count)).run(request) for count in (0, 3))
    )
    assert plain == drafted


def test_blocks_that_were_swapped_in_serve_the_next_turn(start):
    trial = start("dense", **CROWDED, preemption_mode="swap")
    seen = trial.run(*({"prompt": prompt(250, seed), "max_tokens": 110} for seed in range(2)))
    assert seen["swapped"]
    said = seen["answers"][1]["choices"][0]["tokens"]
    assert trial.run({"prompt": prompt(250, 1) + said + [65] * 5})["cached"] == [352]


def test_a_prompts_log_probabilities_survive_recomputation(start):
    trial = start("dense", **{**CROWDED, "max_model_len": 128, "num_gpu_blocks_override": 9})
    asked = {"max_tokens": 30, "prompt_logprobs": 0}
    seen = trial.run(*({"prompt": prompt(50, seed), **asked} for seed in range(2)))
    assert seen["recomputed"]
    assert [len(answer["prompt_logprobs"]) for answer in seen["answers"]] == [49, 49]


def test_a_prompts_log_probabilities_are_taken_in_small_chunks(start):
    trial = start("dense", enable_chunked_prefill=True, max_num_batched_tokens=512)
    trial.engine.evaluate("""
run, runner.rows = runner.run_step, []
runner.run_step = lambda step: runner.rows.append(len(step.logits_indices)) or run(step)
""")
    [answer] = trial.run({"prompt": prompt(300, 0), "prompt_logprobs": 0})["answers"]
    assert len(answer["prompt_logprobs"]) == 299
    assert trial.engine.evaluate("result = runner.rows[:3]") == [128, 128, 44]
    trial.run(*({"prompt": prompt(100, seed), "prompt_logprobs": 0} for seed in range(4)))
    assert trial.engine.evaluate("result = max(runner.rows)") == 128


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(5))
def test_a_random_crowd(start, seed):
    draw = random.Random(seed)
    small = {"max_model_len": 160, "max_num_batched_tokens": 32, "max_num_seqs": 8}
    trial = start(
        "dense",
        **{**CROWDED, **small, "num_gpu_blocks_override": 14},
        **speculating(seed),
        preemption_mode=draw.choice([None, "swap"]),
        environment={"PATCHER_SAVED_STATES": draw.choice("0138")},
    )
    requests = []
    for number in range(12):
        shared = prompt(80, draw.randrange(2))[: draw.choice([15, 16, 30, 32, 47, 70])]
        request = {"prompt": shared + prompt(draw.choice([0, 0, 3]), number)}
        request |= {"max_tokens": draw.choice([1, 5, 25, 40]), "arrive": draw.randrange(8)}
        if draw.random() < 0.5:
            request |= {**TWO, "seed": number}
        if draw.random() < 0.2:
            request["abort"] = request["arrive"] + draw.randrange(1, 15)
        requests.append(request)
    seen = trial.run(*requests)
    assert seen["swapped"] or seen["recomputed"]
    assert trial.engine.evaluate(HELD) == [0, 0, 0, 0]
