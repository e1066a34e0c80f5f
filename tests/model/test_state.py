"""The engine's answers against transformers', in fp32, with and without drafts."""

import pytest

from tests.model.situations import CROWDED, SITUATIONS, Trial, speculating

thorough = pytest.mark.thorough


@pytest.fixture(
    scope="module",
    params=[
        ("dense", 0),
        ("moe", 2),
    ],
    ids=lambda pair: f"{pair[0]}-{pair[1]}-drafts",
)
def trial(request, engine, reference, checkpoints):
    kind, drafts = request.param
    engine.start(checkpoints(kind), **CROWDED, **speculating(drafts))
    return Trial(engine, reference, checkpoints(kind))


@pytest.mark.parametrize("situation", SITUATIONS)
def test_answers_are_transformers(trial, situation):
    situation(trial)
