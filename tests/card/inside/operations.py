"""Record small programs as the cost model records an engine's step. Prints their steps as JSON.

argv[1] is a JSON list of expressions. `h`, `f` and `i` make fp16, fp32 and int64 tensors on the
card, and making them is not recorded.
"""

import json
import sys

import msgspec
import torch

from benchmarks.card.inside.card import pretend_card


def main(recorder):
    import ixformer.distributed
    import ixformer.functions

    def maker(dtype):
        def make(*shape):
            with recorder.paused():
                return torch.empty(shape, dtype=dtype, device="cuda")

        return make

    names = {"torch": torch, "F": torch.nn.functional, "dist": torch.distributed}
    names |= {"ix": ixformer.functions, "all_reduce": ixformer.distributed.all_reduce}
    names |= {"h": maker(torch.half), "f": maker(torch.float), "i": maker(torch.long)}
    answers = []
    for program in json.loads(sys.argv[1]):
        with torch.inference_mode(), recorder.recording() as step:
            value = eval(program, dict(names))
        answers.append((step, value if isinstance(value, int | list) else None))
    print(msgspec.json.encode(answers).decode())


with pretend_card() as recorder:
    main(recorder)
