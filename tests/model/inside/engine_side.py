"""Runs in a rehearsed tree: drives its real engine, a step at a time."""

import contextlib
import gc
import hashlib
import itertools
import os
from unittest import mock

import calls
import pictures

engine, names = None, map(str, itertools.count())
undo = contextlib.ExitStack()


def start(model, environment=(), before="", **arguments):
    global engine
    from vllm import EngineArgs, LLMEngine

    undo.close()
    engine = None
    gc.collect()
    undo.enter_context(mock.patch.dict(os.environ, environment))
    evaluate(before)
    defaults = {"dtype": "float32", "max_model_len": 1024, "max_num_seqs": 4, "swap_space": 0.05}
    engine = LLMEngine.from_engine_args(EngineArgs(model, **{**defaults, **arguments}))


def run(requests):
    """Each has a `prompt` and sampling parameters, and may have `images`, `arrive` and `abort`."""
    from vllm import SamplingParams

    results, seen = {}, {"mixed": 0, "recomputed": 0, "swapped": 0, "rounds": [], "drafts": []}
    requests = {next(names): dict(request) for request in requests}
    times = {name: (r.pop("arrive", 0), r.pop("abort", None)) for name, r in requests.items()}
    with _watching(seen):
        for step in itertools.count():
            for name, (arrive, abort) in times.items():
                if step == arrive:
                    prompt = {"prompt_token_ids": requests[name].pop("prompt")}
                    if images := requests[name].pop("images", None):
                        prompt["multi_modal_data"] = {"image": [_image(*one) for one in images]}
                    defaults = {"temperature": 0, "logprobs": 0, "ignore_eos": True}
                    engine.add_request(
                        name, prompt, SamplingParams(**{**defaults, **requests[name]})
                    )
                if step == abort:
                    engine.abort_request(name)
            if (
                step > max(arrive for arrive, _ in times.values())
                and not engine.has_unfinished_requests()
            ):
                break
            assert step < 5000, "the engine makes no progress"
            results.update({output.request_id: _plain(output) for output in engine.step()})
    return {"answers": [results.get(name) for name in requests], **seen}


def _image(start, *picture):
    from vllm._overlays.qwen3_5_model.images import Image

    return Image(start, pictures.pixels(*picture), hashlib.sha256(repr(picture).encode()).digest())


@contextlib.contextmanager
def _watching(seen):
    [scheduler] = engine.scheduler
    schedule, observers = scheduler.schedule, engine.output_processor.observers

    def watch():
        metadata, outputs, is_async = schedule()
        seen["mixed"] += len({group.is_prompt for group in metadata}) == 2
        seen["swapped"] += bool(outputs.blocks_to_swap_out)
        seen["recomputed"] += outputs.preempted and not outputs.blocks_to_swap_out
        return metadata, outputs, is_async

    def note(request, round):
        seen["rounds"].append(None if round.accepted is None else len(round.accepted))
        seen["drafts"].append(round.drafts)

    observers.append(note)
    scheduler.schedule = watch
    try:
        yield
    finally:
        scheduler.schedule = schedule
        observers.pop()


def _plain(output):
    def chosen(tokens, logprobs):
        return [found[token].logprob for token, found in zip(tokens, logprobs or ())]  # noqa: B905

    return {
        "cached": getattr(output.metrics, "cached_tokens", 0),
        "failure": getattr(output.metrics, "failure", None),
        "prompt_logprobs": chosen(output.prompt_token_ids[1:], (output.prompt_logprobs or [])[1:]),
        "choices": [
            {
                "tokens": list(choice.token_ids),
                "text": choice.text,
                "logprobs": chosen(choice.token_ids, choice.logprobs),
                "finish": choice.finish_reason,
            }
            for choice in output.outputs
        ],
    }


def evaluate(code):
    """Run statements that may use `engine`, `runner`, `patch` and `undo`, and may set `result`."""

    def patch(*args):  # Until the next start.
        undo.enter_context(mock.patch.object(*args))

    runner = engine and engine.model_executor.driver_worker.model_runner
    scope = {"engine": engine, "runner": runner, "patch": patch, "undo": undo}
    exec(code, scope)
    return scope.get("result")


if __name__ == "__main__":
    calls.serve(globals())
