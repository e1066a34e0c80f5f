"""A long prompt shares the engine with other requests. Steps are counted, and nothing is timed."""

import itertools
from typing import NamedTuple

import pytest

from tests.model.reference import engine_in
from tests.model.scenarios import CROWDED, Trial, prompt, speculating
from tests.support import copy_root, patcher

PACING = "from vllm._overlays.qwen3_5_model.core import pacing"
# The recipe's chunks.
ROOMY = {
    "max_model_len": 8192,
    "enable_chunked_prefill": True,
    "max_num_batched_tokens": 8192,
    "enable_prefix_caching": True,
    "num_gpu_blocks_override": 600,
}
SMALL_CHUNKS = {**ROOMY, "max_num_batched_tokens": 256}
WATCH = """
run, runner.steps = runner.run_step, []
def watched(step):
    chunks = [(one.start, len(one.token_ids), one.token_ids[0]) for one in step.prefills]
    runner.steps.append((len(step.decodes), chunks))
    return run(step)
runner.run_step = watched
"""
A, B, C = b"ABC"


class Chunk(NamedTuple):
    start: int
    size: int
    first_token: int


class Step(NamedTuple):
    decodes: int
    chunks: list[Chunk]


def steps_of(trial, *requests):
    """Each answer is compared with transformers' on the way."""
    trial.engine.evaluate(WATCH)
    trial.run(*requests)
    steps = trial.engine.evaluate("del runner.run_step; result = runner.steps")
    return [Step(decodes, [Chunk(*chunk) for chunk in chunks]) for decodes, chunks in steps]


def sizes(steps):
    return [chunk.size for step in steps for chunk in step.chunks]


def marked(letter, length, **request):
    """A prompt whose chunks can be told from others': each block begins with the letter."""
    tokens = prompt(length, letter)
    tokens[::16] = [letter] * len(tokens[::16])
    return {"prompt": tokens, "max_tokens": 1, **request}


def turns(steps):
    """The letters of each step's prompts."""
    return [bytes(c.first_token for c in step.chunks).decode() for step in steps if step.chunks]


def assert_time_is_shared(trial, drafts=0):
    talker = {"prompt": prompt(9, "talker"), "max_tokens": 40 * (1 + drafts)}
    steps = steps_of(trial, talker, marked(A, 4301, arrive=2))[2:]
    assert sizes(steps) == [2112, 2048, 141]
    busy = [index for index, step in enumerate(steps) if step.chunks]
    assert busy[0] == 0
    assert all(step.decodes == 1 for step in steps[: busy[-1] + 1])
    # A slice is priced at about 650 ms, and a decode step at 32, or at 46 with two drafts.
    # The first pause is shorter, by the prefill's credit.
    pauses = [later - earlier - 1 for earlier, later in itertools.pairwise(busy)]
    assert pauses == pytest.approx([9, 14] if drafts else [13, 20], abs=1)


@pytest.mark.parametrize("drafts", [0, 2])
def test_beside_a_decode_a_long_prompt_gets_half_the_time_in_slices(start, drafts):
    assert_time_is_shared(start("dense", **ROOMY, **speculating(drafts)), drafts)


@pytest.mark.thorough
def test_so_it_does_on_a_real_kits_scheduler(real_kit, checkpoints, reference, tmp_path):
    root, model = copy_root(real_kit, tmp_path / "root"), checkpoints("dense")
    patcher("apply", "--root", root, "--target", "corex", "--with", "qwen3-5-model")
    with engine_in(root) as engine:
        engine.start(model, **ROOMY)
        assert_time_is_shared(Trial(engine, reference, model))
        engine.start(model, **SMALL_CHUNKS)
        assert_short_prompts_overtake(Trial(engine, reference, model))


def test_once_nothing_decodes_a_prompt_takes_whole_chunks_at_once(start):
    trial = start("dense", **{**ROOMY, "max_num_batched_tokens": 2560})
    assert sizes(steps_of(trial, marked(A, 2600))) == [2560, 40]
    talker = {"prompt": prompt(9, "talker"), "max_tokens": 4}
    steps = steps_of(trial, talker, marked(B, 4700, arrive=1))[1:]
    assert [sizes([step]) for step in steps] == [[2112], [], [], [2560], [28]]


def test_slices_shrink_with_the_depth_which_a_cached_prefix_counts_towards(start):
    shallow = f"{PACING}\npatch(pacing, '_DOUBLING_DEPTH', 100)"
    trial = start("dense", before=shallow, **ROOMY)
    history = marked(A, 1025)
    trial.run(history)
    longer = {**history, "prompt": history["prompt"] + prompt(640, "more"), "arrive": 1}
    steps = steps_of(trial, {"prompt": prompt(9, "talker"), "max_tokens": 20}, longer)[1:]
    chunks = [chunk[:2] for step in steps for chunk in step.chunks]
    assert chunks[:2] == [(1024, 128), (1152, 128)]


def test_a_burst_of_short_prompts_does_not_wait(start):
    talker = {"prompt": prompt(9, "talker"), "max_tokens": 8}
    burst = [marked(letter, 50, arrive=1 + n) for n, letter in enumerate(b"ABC")]
    steps = steps_of(start("dense", **CROWDED), talker, *burst)
    assert turns(steps[1:4]) == ["A", "B", "C"]


@pytest.mark.parametrize(("budget", "first"), [(100, 96), (12, 10)])
def test_chunks_stay_even_beside_an_odd_number_of_decodes(start, budget, first):
    trial = start("dense", enable_chunked_prefill=True, max_num_batched_tokens=budget)
    steps = steps_of(trial, {"prompt": prompt(9, "talker")}, marked(A, 200, arrive=1))[1:]
    assert all(size % 2 == 0 for size in sizes(steps))
    assert sizes(steps)[0] == first


def test_a_prompt_progresses_where_decodes_leave_it_less_than_a_block(start):
    trial = start("dense", **{**CROWDED, "max_num_batched_tokens": 16})
    talker = {"prompt": prompt(9, "talker"), "max_tokens": 40}
    steps = steps_of(trial, talker, marked(A, 40, arrive=1))[1:]
    assert sum(sizes(step for step in steps if step.decodes)) == 40


def assert_short_prompts_overtake(trial):
    requests = marked(A, 2500), marked(B, 400, arrive=1), marked(C, 20, arrive=1)
    assert turns(steps_of(trial, *requests))[:5] == ["A", "CB", "A", "B", "A"]


def test_short_prompts_overtake_a_long_one_in_every_other_step(start):
    assert_short_prompts_overtake(start("dense", **SMALL_CHUNKS))


def test_a_long_prompt_that_is_mostly_cached_is_a_short_one(start):
    trial = start("dense", **SMALL_CHUNKS)
    trial.run(marked(B, 900))
    assert turns(steps_of(trial, marked(A, 1000), marked(B, 900, arrive=1)))[:3] == ["A", "B", "A"]


def test_a_prompt_of_like_length_waits_and_skips_what_the_first_has_computed(start):
    trial = start("dense", **SMALL_CHUNKS)
    first = marked(A, 1000)
    seen = trial.run(first, {**first, "prompt": first["prompt"][:900]})
    assert seen["cached"] == [0, 768]


def test_a_prompt_is_not_preempted_for_the_request_that_overtook_it(start):
    """Of 40 blocks, the long prompt takes 37, and the other grows until none is free."""
    small = {"max_model_len": 640, "max_num_batched_tokens": 64, "enable_prefix_caching": False}
    trial = start("dense", **{**CROWDED, **small})
    steps = steps_of(trial, marked(A, 592), marked(B, 29, arrive=1, max_tokens=9))
    chunks = [chunk for step in steps for chunk in step.chunks]
    assert turns(steps)[:2] == ["A", "B"]
    begun = [chunk.first_token for chunk in chunks if not chunk.start]
    assert begun.count(A) == 1 < begun.count(B)


def test_a_prompt_that_is_dropped_before_its_first_turn_caches_nothing(start):
    trial = start("dense", **SMALL_CHUNKS)
    dropped = marked(B, 800)
    assert set(turns(steps_of(trial, marked(A, 800), {**dropped, "abort": 2}))) == {"A"}
    assert trial.run({**dropped, "max_tokens": 9})["cached"] == [0]
