"""The scenarios in which recurrent state must stay right, each checked against transformers."""

import random
from dataclasses import dataclass
from typing import Any

import numpy as np

# 40 blocks of 16 tokens, so that a few requests crowd each other out.
CROWDED = {
    "max_model_len": 512,
    "enable_chunked_prefill": True,
    "max_num_batched_tokens": 96,
    "enable_prefix_caching": True,
    "num_gpu_blocks_override": 40,
}


def speculating(count, **more):
    config = {"method": "mtp", "num_speculative_tokens": count, **more}
    return {"speculative_config": config} if count else {}


def prompt(length, seed):
    return random.Random(seed).choices(range(32, 127), k=length)


def log_softmax(logits):
    shifted = np.array(logits) - np.max(logits, -1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


@dataclass
class Trial:
    engine: Any
    reference: Any
    model: Any
    tolerance: float = 1e-3

    def __post_init__(self):
        self.rounds = []

    def run(self, *requests):
        """Every answer must be whole, greedy unless it is sampled, and as likely as it claims."""
        requests = [{"max_tokens": 12, **request} for request in requests]
        seen = self.engine.run(requests)
        self.rounds += seen["rounds"]
        for request, answer in zip(requests, seen["answers"], strict=True):
            if "abort" in request:
                continue
            assert len(answer["choices"]) == request.get("n", 1)
            for choice in answer["choices"]:
                assert len(choice["tokens"]) == request["max_tokens"], answer["failure"]
                self.check(request, choice)
        seen["cached"] = [answer and answer["cached"] for answer in seen["answers"]]
        return seen

    def expected(self, tokens, start, images=()):
        return log_softmax(self.reference.logits(self.model, tokens, start, images))

    def check(self, request, choice):
        tokens = choice["tokens"]
        asked = request["prompt"]
        expected = self.expected(asked + tokens[:-1], len(asked), request.get("images"))
        if not request.get("temperature"):
            assert tokens == expected.argmax(1).tolist(), "greedy tokens differ"
        error = np.abs(expected[range(len(tokens)), tokens] - choice["logprobs"]).max()
        assert error < self.tolerance, f"log-probabilities differ by {error}"


def chunked_prefill(trial):
    # Shorter than the convolution; around the delta rule's 64 tokens; a last chunk of one token.
    for length in (1, 2, 64, 65, 97, 300):
        trial.run({"prompt": prompt(length, length)})


def mixed_batches(trial):
    seen = trial.run(
        *(
            {"prompt": prompt(20 + 45 * n, f"mixed{n}"), "arrive": 2 * n, "max_tokens": 24}
            for n in range(4)
        )
    )
    assert seen["mixed"]


def reused_slots(trial):
    trial.run(*({"prompt": prompt(3 + 5 * n, f"reused{n}"), "max_tokens": 3 + n} for n in range(9)))


def preemption(trial):
    seen = trial.run(*({"prompt": prompt(170, f"crowd{n}"), "max_tokens": 60} for n in range(3)))
    assert seen["recomputed"]
    assert seen["cached"] == [0, 0, 0]


def aborts(trial):
    long, short = prompt(280, "dropped"), prompt(30, "dropped too")
    trial.run({"prompt": long, "abort": 1})
    trial.run({"prompt": short, "abort": 3}, {"prompt": prompt(40, "bystander")})
    assert trial.run({"prompt": long}, {"prompt": short})["cached"] == [96, 16]


def several_choices(trial):
    sampled = {"temperature": 1, "n": 3, "seed": 1, "max_tokens": 20}
    for length in (31, 48):  # The first token fills a shared block; it opens a new one.
        [answer] = trial.run({"prompt": prompt(length, "fork"), **sampled})["answers"]
        assert len({tuple(choice["tokens"]) for choice in answer["choices"]}) > 1


def swapping(trial):
    seen = trial.run(
        {"prompt": prompt(270, "first"), "max_tokens": 70},
        {"prompt": prompt(210, "second"), "max_tokens": 50, "temperature": 1, "n": 2, "seed": 2},
        {"prompt": prompt(20, "third"), "arrive": 40},
    )
    assert seen["swapped"]


def seeds(trial):
    """Neither a neighbour's choices nor a preemption changes a seeded answer."""

    def said(*requests):
        seen = trial.run(*requests)
        return sorted(choice["tokens"] for choice in seen["answers"][-1]["choices"]), seen

    one = {"prompt": prompt(210, "seeded"), "temperature": 1, "seed": 3, "max_tokens": 60}
    pair = {**one, "n": 2}
    neighbour = {"prompt": prompt(9, "beside"), "temperature": 1, "seed": 4, "n": 2, "arrive": 4}
    crowder = {"prompt": prompt(330, "crowder"), "max_tokens": 70}
    for request, way in ((one, "recomputed"), (pair, "swapped")):
        alone = said(request)[0]
        assert said(neighbour, request)[0] == alone
        crowded, seen = said(crowder, request)
        assert seen[way]
        assert crowded == alone


def prefix_hits(trial):
    first = prompt(150, "history")
    seen = trial.run({"prompt": first, "max_tokens": 40})
    said = seen["answers"][0]["choices"][0]["tokens"]
    assert trial.run({"prompt": first})["cached"] == [144]
    assert trial.run({"prompt": first + said + prompt(9, "more")})["cached"] == [176]
    # Keys and values are there for 80 tokens, but no state until two prompts have parted there.
    assert trial.run({"prompt": first[:90] + prompt(20, "b")})["cached"] == [0]
    assert trial.run({"prompt": first[:90] + prompt(20, "c")})["cached"] == [80]
    twins = [{"prompt": prompt(40, "twins") + [letter] * 3} for letter in b"xy"]
    assert trial.run(*twins)["cached"] == [0, 0]


SCENARIOS = (
    *(chunked_prefill, mixed_batches, reused_slots, preemption),
    *(aborts, several_choices, swapping, prefix_hits),
)
