"""Output folders whose timings are made up, so that a report's figures can be known exactly."""

from pathlib import Path

import msgspec

from patcher.client.wire import TokenLogprob, TopLogprob
from patcher.speculation.agreement import Generation
from patcher.speculation.metrics import Acceptance, MetricsDelta
from patcher.sweep.loading import load_plan
from patcher.sweep.records import Answer, Run
from patcher.sweep.setup import set_up
from patcher.sweep.store import ANSWERS, Store

TOKENS = 101


def answer(name, per_token, first_token=0.5, says="same"):
    speech = Generation(
        says, [TokenLogprob(says, -0.1, [TopLogprob(says, -0.1), TopLogprob("other", -3)])]
    )
    seconds = first_token + per_token * (TOKENS - 1)
    return Answer(name, "", 200, "", first_token, seconds, 10, TOKENS, 0, "length", speech)


def store_runs(baselines=(0.1, 0.1, 0.1), says=(), failures=(), **variants):
    """Seconds for each token, of plan.toml's runs. `says` and `failures` are by run."""
    setup, store = set_up(load_plan(Path("plan.toml"), {}), print), Store(Path("sweeps/plan"))
    paces = {
        f"baseline={w}": s for w, s in zip(("first", "middle", "last"), baselines, strict=True)
    }
    with store.opened(setup.inputs()):
        for name, seconds in (paces | variants).items():
            each = seconds if isinstance(seconds, list) else [seconds] * 4
            text = dict(says).get(name, "same")
            answers = [answer(str(n), one, says=text) for n, one in enumerate(each)]
            folder = store.begin(f"main/{name}")
            (folder / ANSWERS).write_bytes(msgspec.json.Encoder().encode_lines(answers))
            accepted = Acceptance(0.6, 1.2, 100, 200, 120, (80, 40)) if name in variants else None
            run = Run(
                name=f"main/{name}",
                lane="main",
                variant=name,
                command="serve",
                started="2026-01-01T00:00:00+00:00",
                failure=dict(failures).get(name, ""),
                seconds=sum(one.seconds for one in answers),
                window=MetricsDelta(404, 404, accepted),
            )
            store.finish(run)
