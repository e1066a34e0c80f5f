"""Runs inside a rehearsal. Each scenario meets one trap, on an engine or server of its own.

Arguments: the tiny model's folder, then the names to run. `result` maps each to what went wrong.
"""

import asyncio
import contextlib
import json
import random
import socket
import sys
import traceback
from unittest import mock

import httpx
import torch
import transformers
import vllm
from vllm.entrypoints.openai import api_server, cli_args
from vllm.sampling_params import RequestOutputKind

MODEL, *WANTED = sys.argv[1:]
REFERENCE = transformers.AutoModelForCausalLM.from_pretrained(MODEL, attn_implementation="eager")
LONG = random.Random(0).choices(range(256), k=300)
CHUNKED = {"enable_chunked_prefill": True, "max_num_batched_tokens": 64, "max_num_seqs": 4}
CACHED = {**CHUNKED, "enable_prefix_caching": True}


def new_engine(**options):
    options = {"dtype": "float32", "max_model_len": 512, "swap_space": 0, **options}
    return vllm.LLMEngine.from_engine_args(
        vllm.EngineArgs(MODEL, disable_log_stats=True, **options)
    )


def add(engine, prompt, **options):
    name = str(random.random())
    options = {"temperature": 0, "max_tokens": 4, "logprobs": 0, "ignore_eos": True, **options}
    engine.add_request(name, {"prompt_token_ids": prompt}, vllm.SamplingParams(**options))
    return name


def steps(engine):
    while engine.has_unfinished_requests():
        yield from engine.step()


def run(engine, *prompts, **options):
    """Generate, and hold each choice's log-probabilities against transformers'."""
    for prompt in prompts:
        add(engine, prompt, **options)
    finished = [output for output in steps(engine) if output.finished]
    assert len(finished) == len(prompts)
    for output in finished:
        check(output)
    return finished


def check(output):
    for choice in output.outputs:
        tokens = [*output.prompt_token_ids, *choice.token_ids]
        logits = REFERENCE(torch.tensor([tokens])).logits[0, len(output.prompt_token_ids) - 1 :]
        for index, token in enumerate(choice.token_ids):
            expected = logits[index].log_softmax(-1)[token]
            assert abs(choice.logprobs[index][token].logprob - expected) < 1e-3, "garbage"


def no_trap():
    run(new_engine(), LONG[:20], LONG[1:20])


def prefix_attention():
    run(new_engine(**CHUNKED), LONG, LONG[:70], [5])
    run(new_engine(**{**CHUNKED, "max_num_batched_tokens": 1100}, max_model_len=4096), LONG * 8)


def short_block_table():
    engine = new_engine(**CACHED)
    run(engine, LONG[:40])
    run(engine, LONG)


def poisoned_prefix_cache():
    def drop(prompt):
        name = add(engine, prompt)
        engine.step()
        engine.abort_request(name)

    engine = new_engine(**CACHED)
    drop(LONG)
    run(engine, LONG)

    # Decoding fills a block whose hash a dropped prompt has left behind.
    [made] = run(new_engine(**CHUNKED), LONG[100:170], max_tokens=40)
    drop([*LONG[100:170], *made.outputs[0].token_ids])
    run(engine, LONG[100:170], max_tokens=40)


def cached_prompt_logprobs():
    engine = new_engine(**CACHED)
    for _ in range(2):
        [output] = run(engine, LONG[:60], prompt_logprobs=0)
        assert len(output.prompt_logprobs) == 60


def streamed_usage():
    engine = new_engine(**CHUNKED)
    add(engine, LONG, output_kind=RequestOutputKind.DELTA)
    assert sum(len(output.outputs[0].token_ids) for output in steps(engine)) == 4, "miscounted"


def crossed_choices():
    engine, choices = new_engine(), {"n": 4, "temperature": 1, "seed": 1, "max_tokens": 30}
    [whole] = run(engine, LONG[:16], **choices)  # A full block, which a fork needn't copy.
    engine.use_cached_outputs = True  # As in the engine's own process.
    add(engine, LONG[:16], output_kind=RequestOutputKind.DELTA, **choices)
    streamed = [[], [], [], []]
    for output in steps(engine):
        for choice in output.outputs:
            streamed[choice.index] += choice.token_ids
    assert sorted(streamed) == sorted(list(c.token_ids) for c in whole.outputs), "crossed"


def block_copy():
    choices = {"n": 2, "temperature": 1, "max_tokens": 30}
    engine = new_engine(max_model_len=128, num_gpu_blocks_override=12, swap_space=0.01)
    run(engine, LONG[:21], **choices)
    run(engine, LONG[:53], LONG[1:54], **choices)
    assert engine.scheduler[0].num_cumulative_preemption, "nothing was swapped"


def endless_swap():
    engine = new_engine(max_model_len=128, num_gpu_blocks_override=12, swap_space=0.01)
    engine.scheduler[0].block_manager.watermark_blocks = 3  # 1% of a cache of real size.
    for prompt in (LONG[:53], LONG[1:54]):
        add(engine, prompt, n=2, temperature=1, max_tokens=30)
    for _ in range(100):
        engine.step()
    assert not engine.has_unfinished_requests(), "still waiting"


def crowd(engine, *requests):
    """Each request is a prompt and its options. Gives the failures, having checked the rest."""
    names = [add(engine, prompt, **options) for prompt, options in requests]
    outputs = {output.request_id: output for output in steps(engine) if output.finished}
    failures = [getattr(outputs[name].metrics, "failure", None) for name in names]
    for index, (_, options) in enumerate(requests):
        if not failures[index]:
            check(outputs[names[index]])
            assert len(outputs[names[index]].outputs) == options.get("n", 1)
    blocks = engine.scheduler[0].block_manager
    assert blocks.get_num_free_gpu_blocks() == blocks.num_total_gpu_blocks, "blocks were lost"
    assert blocks.get_num_free_cpu_blocks() == blocks.num_total_cpu_blocks, "swap space was lost"
    assert engine.scheduler[0].num_cumulative_preemption, "nothing was preempted"
    return failures


SMALL = {"max_model_len": 128, "num_gpu_blocks_override": 12}
ONE, TWO = {"max_tokens": 60}, {"n": 2, "temperature": 1, "max_tokens": 40}


def fatal_preemption():
    first, second = crowd(new_engine(**SMALL), (LONG[:48], TWO), (LONG[1:49], TWO))
    assert first is None
    assert "--swap-space" in second

    # Whichever mode the launch asks for, each request gets one that can work.
    singles = [(LONG[start : start + 60], ONE) for start in range(2)]
    assert not any(crowd(new_engine(**SMALL, preemption_mode="swap"), *singles))
    engine = new_engine(**SMALL, preemption_mode="recompute", swap_space=0.01)
    assert not any(crowd(engine, (LONG[:48], TWO), (LONG[1:49], TWO)))

    engine = new_engine(**SMALL)
    for output in run(engine, LONG[:60], LONG[1:61], prompt_logprobs=0, **ONE):
        assert len(output.prompt_logprobs) == 60, "scored twice"

    engine = new_engine(**SMALL, scheduling_policy="priority", max_num_seqs=2, swap_space=0.01)
    outranked = add(engine, LONG[:48], **TWO)
    engine.step()
    engine.add_request("urgent", {"prompt_token_ids": [1]}, vllm.SamplingParams(), priority=-1)
    ended = {output.request_id: output for output in steps(engine) if output.finished}
    assert "urgent" in ended
    assert "priority" in ended[outranked].metrics.failure


def random_crowds():
    """Too long for every run. Requests share prefixes, and are preempted in every way."""
    for seed in range(6):
        draw = random.Random(seed)
        engine = new_engine(
            **SMALL,
            **({**CHUNKED, "max_num_batched_tokens": 32, "max_num_seqs": 8} if seed % 2 else {}),
            enable_prefix_caching=seed > 1,
            swap_space=[0, 0.0002, 0.01][seed % 3],
            preemption_mode=draw.choice([None, "swap", "recompute"]),
        )
        requests = []
        for _ in range(10):
            prompt = LONG[draw.randrange(2) :][: draw.choice([15, 16, 30, 32, 47, 70])]
            options = {**draw.choice([{}, {**TWO, "seed": 0}]), "max_tokens": draw.choice([5, 40])}
            requests.append((prompt, options))
        failures = crowd(engine, *requests)
        assert all("n" in requests[index][1] for index, why in enumerate(failures) if why)
        assert seed % 3 < 2 or not any(failures), "failed, though there was swap space"


def unstable_seed():
    def answer(engine, *others, **options):
        for prompt, theirs in others:
            add(engine, prompt, **theirs)
        name = add(engine, LONG[:48], temperature=1, seed=7, max_tokens=40, **options)
        [last] = [o for o in steps(engine) if o.request_id == name and o.finished]
        return sorted(tuple(choice.token_ids) for choice in last.outputs)

    engine = new_engine(**SMALL)
    alone, pair = answer(engine), answer(engine, n=2)
    assert len({*pair}) == 2
    assert len({*alone[0]}) > 20
    three = {"n": 3, "temperature": 1, "seed": 8, "max_tokens": 2}
    assert answer(engine, (LONG[:16], three)) == alone, "changed by a neighbour"
    assert answer(engine, (LONG[:16], three), n=2) == pair, "changed by a neighbour"
    assert answer(engine, (LONG[1:81], {"max_tokens": 45})) == alone, "changed by a preemption"
    assert engine.scheduler[0].num_cumulative_preemption
    engine = new_engine(**CHUNKED)
    name = add(engine, LONG[:48], temperature=1, seed=7, max_tokens=40)
    add(engine, LONG, temperature=1, seed=8)
    [last] = [o for o in steps(engine) if o.request_id == name and o.finished]
    assert [tuple(last.outputs[0].token_ids)] == alone, "changed by a chunk"


@contextlib.asynccontextmanager
async def serving(*flags):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    fixed = [
        "--model",
        MODEL,
        "--served-model-name",
        "llm",
        "--port",
        str(port),
        "--swap-space",
        "0",
    ]
    fixed += ["--dtype", "float32", "--disable-frontend-multiprocessing", "--disable-log-stats"]
    fixed += ["--max-model-len", "512"]
    args = cli_args.create_parser_for_docs().parse_args([*fixed, "--max-num-seqs", "1", *flags])
    server = asyncio.create_task(api_server.run_server(args))
    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:

        async def complete(timeout=20, **fields):
            body = {"model": "llm", "prompt": "?", "max_tokens": 2, **fields}
            return await client.post("/v1/completions", json=body, timeout=timeout)

        while not server.done():
            with contextlib.suppress(httpx.TransportError):
                await client.get("/health")
                break
            await asyncio.sleep(0.1)
        try:
            yield complete
        finally:
            server.cancel()


async def refuses_and_lives(*requests):
    engine = vllm.AsyncLLMEngine
    with mock.patch.object(
        engine, "set_errored", autospec=True, side_effect=engine.set_errored
    ) as died:
        async with serving() as complete:
            for fields in requests:
                status = (await complete(**fields)).status_code
                assert not died.called, f"the engine died of {died.call_args.args[1]!r}"
                assert (status, (await complete()).status_code) == (400, 200), f"answered {status}"


async def too_many_choices():
    await refuses_and_lives({"n": 2, "timeout": 3}, {"best_of": 2}, {"n": 2, "stream": True})


async def unknown_token():
    stops = {"stop_token_ids": [9999], "min_tokens": 1}
    await refuses_and_lives({"prompt": [1, 9999]}, {"prompt": [-1]}, {"prompt": [2**70]}, stops)


async def fatal_grammar():
    enforcer = {"guided_regex": "a", "guided_decoding_backend": "lm-format-enforcer"}
    await refuses_and_lives({"guided_json": {"not": {}}, "timeout": 120}, enforcer)


async def json_schema_ignored():
    wanted = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"enum": [[1, 2]]}}}
    async with serving() as complete:
        response = await complete(response_format=wanted, max_tokens=60, seed=0)
    assert json.loads(response.json()["choices"][0]["text"]) == [1, 2]


async def dropped_request():
    made = []
    step = vllm.engine.async_llm_engine._AsyncLLMEngine.step_async

    async def counting(engine, *arguments):
        made.append(None)
        await asyncio.sleep(0.01)  # So that the request is far from done when it is dropped.
        return await step(engine, *arguments)

    vllm.engine.async_llm_engine._AsyncLLMEngine.step_async = counting
    try:
        async with serving() as complete:
            with contextlib.suppress(httpx.ReadTimeout):
                await complete(timeout=0.3, max_tokens=400, ignore_eos=True)
            await complete(timeout=120)
    finally:
        vllm.engine.async_llm_engine._AsyncLLMEngine.step_async = step
    assert len(made) < 400, "it ran on"


async def host_ignored():
    asked, bind = [], socket.socket.bind

    def noting(listener, address):
        asked.append((address[0], listener.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)))
        bind(listener, address)  # The stand-in's, which keeps to loopback whatever is asked.

    socket.socket.bind = noting
    async with serving("--host", "127.0.0.1"):
        socket.socket.bind = bind
    assert asked[1] == ("127.0.0.1", 1), f"bound {asked[1]}"  # The first is our own probe.


result = {}
for trap in WANTED:
    scenario = globals()[trap.replace("-", "_")]
    try:
        outcome = scenario()
        if outcome:
            asyncio.new_event_loop().run_until_complete(outcome)
        result[trap] = None
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1].name
        result[trap] = f"{type(error).__name__} in {place}: {error}"
        traceback.print_exc()
