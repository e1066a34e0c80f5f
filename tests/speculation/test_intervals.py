"""Each interval is held against a truth that the simulation knows."""

import numpy as np
import pytest

from patcher.speculation.intervals import bootstrap, jackknife


def test_the_bootstrap_covers_the_true_acceptance():
    """Sequences differ in how well they are drafted, so rounds are far from independent."""
    random, covered = np.random.default_rng(1), []
    for seed in range(400):
        rounds = random.integers(20, 200, 80)
        accepted = random.binomial(rounds, random.beta(3, 2, 80))
        low, high = bootstrap(np.column_stack((accepted, rounds)), np.divide, seed)
        covered.append(low <= 0.6 <= high)
    assert 0.92 <= np.mean(covered) <= 0.975


@pytest.mark.parametrize(("size", "t"), [(2, 12.706), (3, 4.303), (11, 2.228), (1001, 1.962)])
def test_the_jackknife_of_a_mean_is_students_interval(size, t):
    values = np.random.default_rng(0).normal(size=size)
    table = np.column_stack((values, np.ones(size)))
    interval = jackknife(table, lambda total, count: np.exp(total / count))
    margin = t * values.std(ddof=1) / size**0.5
    assert np.log(interval) - values.mean() == pytest.approx([-margin, margin], rel=3e-4)
