"""Hold one variant's answers against its lane's baselines."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import msgspec
import numpy as np

from patcher.speculation.agreement import compare
from patcher.speculation.intervals import Interval, Sums, jackknife
from patcher.sweep.plan import Workload
from patcher.sweep.records import Answer, Run

Verdict = Literal["faster", "no gain", "inconclusive", "differs", "failed", "not run"]
BASELINES = 3


@dataclass(frozen=True)
class Measured:
    run: Run
    answers: dict[str, Answer]  # By prompt, without those that were refused.

    @property
    def pace(self) -> float:
        """Tokens for each second that a request took."""
        answers = self.answers.values()
        return sum(a.completion_tokens for a in answers) / sum(a.seconds for a in answers)


class Spread(msgspec.Struct):
    median: float
    p90: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread | None":
        return cls(*np.percentile(values, (50, 90)).tolist()) if values else None


class Figures(msgspec.Struct):
    answers: int
    first_token_s: Spread | None
    per_token_s: Spread | None
    tokens_per_s: float
    cached_share: float  # The share of prompt tokens that hit the prefix cache.

    @classmethod
    def of(cls, runs: Sequence[Measured]) -> "Figures":
        answers = [answer for one in runs for answer in one.answers.values()]
        return cls(
            len(answers),
            Spread.of([a.first_token for a in answers if a.first_token is not None]),
            Spread.of([a.per_token for a in answers if a.per_token is not None]),
            sum(a.completion_tokens for a in answers) / sum(one.run.seconds for one in runs),
            sum(one.run.cached_tokens for one in runs)
            / (sum(a.prompt_tokens for a in answers) or 1),
        )


class Agreement(msgspec.Struct):
    """How many of a variant's answers agree with the baselines', and how many don't."""

    same: int
    near_tie: int
    differs: int
    unsteady: int  # Answers that differ, where the baselines also differ among themselves.


def drift(baselines: Sequence[Measured]) -> float:
    paces = [baseline.pace for baseline in baselines]
    return max(paces) / min(paces) - 1


def speed_up(variant: Measured, baselines: Sequence[Measured]) -> tuple[float, Interval | None]:
    """The ratio of the paces. Each prompt is paired with itself, since prompts differ widely."""
    table = [
        (
            answer.completion_tokens,
            answer.seconds,
            statistics.fmean(one.answers[name].completion_tokens for one in baselines),
            statistics.fmean(one.answers[name].seconds for one in baselines),
        )
        for name, answer in variant.answers.items()
    ]
    return float(_ratio(*np.sum(table, axis=0))), jackknife(table, _ratio)


def _ratio(tokens: Sums, seconds: Sums, base_tokens: Sums, base_seconds: Sums) -> Sums:
    return tokens / seconds / (base_tokens / base_seconds)


def agreement(variant: Measured, baselines: Sequence[Measured], workload: Workload) -> Agreement:
    penalty = workload.request.get("presence_penalty")

    def verdicts(name: str, answer: Answer) -> set[str]:
        tolerances = workload.near_tie, penalty if isinstance(penalty, int | float) else 0
        expected = (baseline.answers[name].generation for baseline in baselines)
        return {compare(one, answer.generation, *tolerances).verdict for one in expected}

    counts: Counter[str] = Counter()
    for name, answer in variant.answers.items():
        found = verdicts(name, answer)
        is_steady = "differs" not in verdicts(name, baselines[0].answers[name])
        otherwise = "differs" if is_steady else "unsteady"
        counts[next((good for good in ("same", "near tie") if good in found), otherwise)] += 1
    return Agreement(counts["same"], counts["near tie"], counts["differs"], counts["unsteady"])


def judge_gain(ratio: float, interval: Interval | None, drifted: float) -> tuple[Verdict, str]:
    if interval is None:
        return "inconclusive", "one prompt gives no interval"
    if interval[0] > 1 + drifted:
        return "faster", ""
    if ratio <= 1:
        return "no gain", ""
    if interval[0] <= 1:
        return "inconclusive", "the interval includes no gain"
    return "inconclusive", f"the gain may be within the baseline's drift of {drifted:.1%}"
