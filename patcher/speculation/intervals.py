"""95% intervals. The unit is always a whole sequence, since its tokens are not independent."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

DRAWS = 2000
_AT_ONCE = 1 << 15  # Indexes drawn in one step, which bounds the memory.

Interval = tuple[float, float]
Sums = NDArray[np.float64]
# A statistic takes an array of sums for each column, and gives a value for each resample.
Statistic = Callable[..., Sums]


def bootstrap(table: ArrayLike, statistic: Statistic, seed: int) -> Interval:
    """The percentile interval, from rows drawn with replacement."""
    columns = np.ascontiguousarray(np.asarray(table, dtype=np.float64).T)
    size = columns.shape[1]
    # numpy promises that this generator's stream, unlike the newer one's, will never change.
    random, step = np.random.RandomState(seed), max(_AT_ONCE // size, 1)
    values = []
    for done in range(0, DRAWS, step):
        rows = random.randint(size, size=(min(step, DRAWS - done), size))
        with np.errstate(invalid="ignore"):
            values.append(statistic(*(column.take(rows).sum(axis=1) for column in columns)))
    low, high = np.nanpercentile(np.concatenate(values), (2.5, 97.5))
    return float(low), float(high)


def jackknife(table: ArrayLike, statistic: Statistic) -> Interval | None:
    """The interval of a positive statistic of few rows, where the bootstrap's is too narrow."""
    rows = np.asarray(table, dtype=np.float64)
    size, sums = len(rows), rows.sum(axis=0)
    if size < 2:
        return None
    without_one = np.log(statistic(*(sums - rows).T))
    margin = _student_95(size - 1) * math.sqrt((size - 1) * without_one.var())
    value = float(statistic(*sums))
    return value * math.exp(-margin), value * math.exp(margin)


def _student_95(freedom: int) -> float:
    """Student's t at 97.5%. With t = sqrt(df) tan(a), the density of a is cos(a) ** (df - 1)."""
    edges = np.linspace(0, min(math.pi / 2, 10 / math.sqrt(freedom)), 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))
