"""Drafts change nothing but the speed."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pytest

from tests.model.reference import RemoteError
from tests.model.scenarios import CROWDED, prompt, speculating

PROMPT = prompt(40, 0)
STOPS = {
    **{f"max_tokens {count}": {"max_tokens": count} for count in range(1, 8)},
    **{f"stop {text}": {"stop": [text]} for text in ("ab", "ca", "bb", "cc", "aaa", "bc")},
    "stop token": {"stop_token_ids": [ord("c")]},
    "min_tokens": {"stop_token_ids": list(b"ab"), "min_tokens": 7},
    "presence": {"presence_penalty": 1.5},
    "frequency": {"frequency_penalty": 0.4},
    "repetition": {"repetition_penalty": 1.3},
    "window": {"prompt": prompt(110, 0), "max_tokens": 100},
}


def test_every_reason_to_stop_and_every_penalty_holds_within_a_round(start):
    requests = [
        {"prompt": prompt(40, seed), "max_tokens": 40, **fields}
        for fields in STOPS.values()
        for seed in range(3)
    ]
    plain = start("dense", max_model_len=128).engine.run(requests)
    engine = start("dense", max_model_len=128, **speculating(3)).engine
    drafted = engine.run(requests)
    assert set(drafted["rounds"]) == {0, 1, 2, 3}
    for index, answer in enumerate(drafted["answers"]):
        [found], [expected] = answer["choices"], plain["answers"][index]["choices"]
        expected["logprobs"] = pytest.approx(expected["logprobs"], abs=1e-3)
        assert found == expected, requests[index]
    assert engine.evaluate("result = len(engine.scheduler[0].block_manager.block_tables)") == 0


@pytest.mark.thorough
def test_samples_have_the_models_own_distribution(start):
    trial = start("dense", {"letters": "abcdefgh"}, max_num_seqs=50, **speculating(2))
    settings = {"temperature": 4, "top_k": 2, "presence_penalty": 1.5, "max_tokens": 4}
    prompts = [prompt(8, seed) for seed in range(8)]
    seen = trial.engine.run(
        [{"prompt": prompts[seed % 8], "n": 50, "seed": seed, **settings} for seed in range(40)]
    )
    assert set(seen["rounds"]) == {0, 1, 2}
    assert sum(seen["rounds"]) > 500

    # The first token comes from the prefill. The others are those that drafts could bend.
    following = defaultdict(Counter)
    for index, answer in enumerate(seen["answers"]):
        for choice, length in itertools.product(answer["choices"], (1, 2, 3)):
            following[index % 8, tuple(choice["tokens"][:length])][choice["tokens"][length]] += 1
    scores = []
    for (index, said), counts in following.items():
        logits = np.array(trial.reference.logits(trial.model, [*prompts[index], *said], 8)[-1])
        logits[list(set(said))] -= 1.5
        second, first = np.argsort(logits)[-2:]
        if logits[second] == 0:  # All other tokens than the letters tie there.
            continue
        assert set(counts) <= {first, second}
        chance, total = 1 / (1 + np.exp((logits[second] - logits[first]) / 4)), counts.total()
        if total * (1 - chance) >= 5:
            scores.append((counts[first] - total * chance) ** 2 / (total * chance * (1 - chance)))
    # Chi-squared with a degree of freedom for each, within four standard deviations.
    assert len(scores) > 50
    assert sum(scores) < len(scores) + 4 * (2 * len(scores)) ** 0.5


def test_the_engines_statistics_count_each_accepted_draft(start):
    trial = start("dense", **speculating(3))
    trial.engine.evaluate("""
get_stats, engine.counts = engine._get_stats, []
def watched(*args, **options):
    stats = get_stats(*args, **options)
    engine.counts.append(stats.num_generation_tokens_iter)
    return stats
engine._get_stats = watched
""")
    assert any(trial.run({"prompt": PROMPT, "max_tokens": 30})["rounds"])
    assert trial.engine.evaluate("result = sum(engine.counts)") == 30


def test_a_request_with_a_logits_processor_runs_beside_drafted_ones(start):
    trial = start("dense", **speculating(2))
    trial.engine.evaluate("""
add, engine.lengths = engine.add_request, []
def note(said, logits):
    engine.lengths.append(len(said))
    return logits
def with_processor(name, prompt, params):
    params.logits_processors = [note] if params.max_tokens == 15 else None
    add(name, prompt, params)
engine.add_request = with_processor
""")
    seen = trial.run(
        {"prompt": PROMPT, "max_tokens": 15}, {"prompt": prompt(9, 1), "max_tokens": 30}
    )
    assert trial.engine.evaluate("result = engine.lengths") == list(range(15))
    assert seen["rounds"].count(None) == 14
    assert max(filter(None, seen["rounds"])) == 2


@pytest.mark.parametrize("kind", ["dense", "moe"])
def test_the_head_drafts_as_one_built_from_transformers_layers(start, kind):
    """Under chunks and a prefix hit, so its own KV cache is on trial too."""
    trial = start(kind, **CROWDED, **speculating(3))
    tokens = prompt(150, "head")
    for cached in (0, 144):
        seen = trial.run({"prompt": tokens, "max_tokens": 40})
        assert seen["cached"] == [cached]
        said = seen["answers"][0]["choices"][0]["tokens"]
        expected = trial.reference.drafts(trial.model, tokens + said, 150, 3)
        starts = itertools.accumulate(seen["rounds"][:-1], lambda at, n: at + n + 1, initial=149)
        assert seen["drafts"] == [expected[str(position)] for position in starts]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"method": "ngram", "num_speculative_tokens": 2}, "a method among .*, found 'ngram'"),
        ({"method": "mtp"}, "a num_speculative_tokens .*, found None"),
        ({"method": "mtp", "num_speculative_tokens": 9}, "from 1 to 8"),
        (
            {"method": "mtp", "num_speculative_tokens": 1, "depth": 1},
            "only the keys .*, found 'depth'",
        ),
        ([], "expected a JSON object"),
    ],
)
def test_a_bad_config_is_refused(engine, checkpoints, config, message):
    with pytest.raises(RemoteError, match=message):
        engine.start(checkpoints("dense"), speculative_config=config)


@pytest.mark.parametrize("method", ["qwen3_5_mtp", "qwen3_next_mtp"])
def test_the_methods_other_names(start, method):
    assert start("dense", **speculating(1, method=method)).run({"prompt": PROMPT})["rounds"]
