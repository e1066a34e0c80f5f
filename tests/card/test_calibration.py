"""The estimates for a kit's own model, beside what wudixzy/competition measured of it on the card.

With `-rP`, pytest prints the rows of the table in docs/estimates.md.
"""

import functools

import pytest

from benchmarks.card.estimate import estimate
from benchmarks.card.pricing import Card
from benchmarks.card.recording import record
from benchmarks.card.sheet import COMPILED
from benchmarks.card.trace import Workload
from tests.conftest import KITS

pytestmark = pytest.mark.thorough

# The variables that turn the compiled kernels on, in the order in which the kernels were added.
_SWITCHES = [
    *(f"BI100_GDN_COREX_{name}" for name in ("CAUSAL_CONV", "GATED_NORM", "BETA_DECAY", "QK_MAP")),
    *(f"BI100_MOE_COREX_{name}" for name in ("EXACT_REDUCE", "WEIGHT_GATHER")),
    *(f"BI100_ATTN_COREX_{name}" for name in ("PAGED_GATHER", "HEAD_RMS_NORM")),
    "BI100_MOE_COREX_DIRECT_ROUTED",
    "BI100_GDN_COREX_PACKED_DECODE",
]
# Kernels in use, context, and tokens a second.
DECODE = [
    *[(0, 1800, 13.32), (7, 1800, 15.54), (8, 1800, 15.82), (9, 1800, 20.03), (10, 1800, 21.93)],
    *[(10, 4096, 22.06), (10, 7800, 21.97)],
]
# Context, the answer's length, and its tokens over the whole time of a request that is cached.
WHOLE_REQUEST = [
    *[(32768, 64, 10.188), (65536, 64, 7.024), (131072, 64, 5.12), (235000, 64, 3.698)],
    *[(131072, 256, 6.16), (235000, 1000, 4.53)],
]
# Kernels in use, context, the answer's length, and the seconds of a request with nothing cached.
COLD = [
    *[(10, 4096, 1, 6.968), (10, 7800, 1, 9.784), (10, 32768, 8, 39.1), (10, 235000, 1, 547.2)],
    *[(0, 7879, 1, 12.32), (0, 15720, 1, 20.21), (0, 99500, 8, 160.9), (0, 235000, 8, 503.3)],
]
# Context, and the seconds to the first token of a request that is cached.
CACHED = [
    *[(4096, 1.247), (7800, 0.969)],
    pytest.param(235000, 3.822, marks=pytest.mark.xfail(reason="a known miss", strict=True)),
]


@pytest.fixture(scope="module")
def estimated(qwen_files):
    files = {f"{name.partition('.')[0]}.so" for name in COMPILED}
    roots = [root for root in KITS if files <= {file.name for file in root.rglob("*.so")}]
    if not roots:
        pytest.skip("PATCHER_TEST_KITS has no tree with the kernels that were timed")

    @functools.cache
    def run(kernels, context, cached=False):
        variables = {name: str(int(at < kernels)) for at, name in enumerate(_SWITCHES)}
        workload = Workload(context, cached=context * cached)
        config = qwen_files / "Qwen3.6-35B-A3B.config.json"
        [trace] = record(roots[0], config, [workload], print, variables)
        return estimate(trace, workload, Card())

    return run


def seconds(figures, tokens):
    return figures.first_token_seconds + (tokens - 1) / figures.decode_tokens_per_second


def compare(found, published):
    print(f"| {published} | {found:.4g} | {found / published - 1:+.0%} |")
    assert found == pytest.approx(published, rel=0.25)


@pytest.mark.parametrize(("kernels", "context", "rate"), DECODE)
def test_decode(estimated, kernels, context, rate):
    compare(estimated(kernels, context).decode_tokens_per_second, rate)


@pytest.mark.parametrize(("context", "tokens", "rate"), WHOLE_REQUEST)
def test_long_decode(estimated, context, tokens, rate):
    compare(tokens / seconds(estimated(10, context, cached=True), tokens), rate)


@pytest.mark.parametrize(("kernels", "context", "tokens", "took"), COLD)
def test_cold_prompt(estimated, kernels, context, tokens, took):
    compare(seconds(estimated(kernels, context), tokens), took)


@pytest.mark.parametrize(("context", "took"), CACHED)
def test_cached_prompt(estimated, context, took):
    compare(estimated(10, context, cached=True).first_token_seconds, took)
