"""Each trap is met on the unpatched tree, and not on the patched one."""

import functools
from pathlib import Path

import httpx
import pytest

from patcher.rehearsal.tiny_model import write_tiny_model
from patcher.traps.known import known_traps
from tests.servers import IN_PROCESS, PARSERS, run_inside, started
from tests.support import VLLM, copy_root, patcher, patcher_json, replace_in

SCENARIOS = Path(__file__).with_name("scenarios.py").read_text()

# How each goes wrong.
FAULTS = {
    "prefix-attention": "'context_attention_fwd' is not defined",
    "short-block-table": "'context_attention_fwd' is not defined",
    "poisoned-prefix-cache": "'context_attention_fwd' is not defined",
    "cached-prompt-logprobs": "'context_attention_fwd' is not defined",
    "streamed-usage": "'context_attention_fwd' is not defined",
    "crossed-choices": "crossed",
    "block-copy": "copy_blocks",
    "endless-swap": "copy_blocks",
    "fatal-preemption": "lack of CPU swap space",
    "unstable-seed": "changed by a neighbour",
    "too-many-choices": "ReadTimeout",
    "unknown-token": "the engine died of IndexError",
    "fatal-grammar": "the engine died of NotImplementedError",
    "json-schema-ignored": "JSONDecodeError",
    "dropped-request": "it ran on",
    "host-ignored": "bound ('', 0)",
}
# Other traps hide these, so they are also met on trees that lack only their own overlays.
HIDDEN = [
    {"short-block-table": "garbage", "endless-swap": "still waiting"},
    {
        "poisoned-prefix-cache": "garbage",
        "cached-prompt-logprobs": "AssertionError in get_logprobs",
        "streamed-usage": "miscounted",
    },
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    write_tiny_model(folder)
    return folder


@functools.cache
def outcomes(root, model, traps=tuple(FAULTS)):
    return run_inside(root, SCENARIOS, model, *traps)


def patched_without(root, folder, overlays):
    root = copy_root(root, folder / "root")
    patcher("apply", "--root", root, *(f"--without={name}" for name in overlays))
    return root


@pytest.mark.parametrize("trap", FAULTS)
def test_a_trap_is_met_and_mended(roots, tree, model, trap):
    fault = outcomes(roots(tree), model)[trap]
    assert fault is not None
    assert FAULTS[trap] in fault
    assert outcomes(roots(tree, patched=True), model)[trap] is None


@pytest.mark.parametrize("faults", HIDDEN, ids=lambda faults: "+".join(faults))
def test_a_hidden_trap_needs_its_own_overlay(roots, tree, model, faults, tmp_path):
    root = patched_without(roots(tree), tmp_path, faults)
    for trap, fault in outcomes(root, model, tuple(faults)).items():
        assert fault is not None
        assert "NameError" not in fault
        assert faults[trap] in fault


@pytest.mark.thorough
def test_random_crowds_of_another_model_are_preempted_safely(roots, model):
    assert outcomes(roots(patched=True), model, ("random-crowds",)) == {"random-crowds": None}


@pytest.mark.thorough
def test_a_kits_scheduler_and_sampler_take_the_mends(real_kit, model, tmp_path):
    root = patched_without(real_kit, tmp_path, [])
    traps = ("fatal-preemption", "unstable-seed")
    found = outcomes(root, model, traps)
    if any(found.values()) and (fault := outcomes(real_kit, model, ("no-trap",))["no-trap"]):
        pytest.skip(f"unpatched, this kit runs no model but its own: {fault}")
    assert found == dict.fromkeys(traps)


TOGETHER = (
    *("-tp", "2", "--enable-chunked-prefill", "--enable-prefix-caching", IN_PROCESS),
    *("--max-num-batched-tokens", "64", "--max-num-seqs", "2", "--max-model-len", "1024"),
)
QUESTION = " ".join(map(str, range(100)))


def test_above_one_rank_a_long_prompt_hangs_without_its_overlay(roots, tree, tmp_path):
    root = patched_without(roots(tree), tmp_path, ["empty-logits"])
    with started(tmp_path, root, *TOGETHER) as server:
        assert server.chat("Short.", max_tokens=2).status_code == 200
        server.http.timeout = 5
        with pytest.raises(httpx.ReadTimeout):
            server.chat(QUESTION, max_tokens=2)
        assert "TypeError" in server.log.read_text()


def test_chunks_cache_and_ranks_work_together(roots, tree, model, tmp_path):
    plain = f"""
import sys, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
prompt = tokenizer({QUESTION!r}, return_tensors="pt").input_ids
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
made = model.generate(prompt, max_new_tokens=12, do_sample=False)[0, prompt.shape[1] :]
result = [f"token_id:{{token}}" for token in made.tolist()]
"""
    expected = run_inside(roots(tree), plain, model)
    flags = (*TOGETHER, *PARSERS, "--return-tokens-as-token-ids")
    with started(tmp_path, roots(tree, patched=True), *flags) as server:
        for prompt in (QUESTION[:50], QUESTION, QUESTION):
            body = {
                "model": "llm",
                "prompt": prompt,
                "max_tokens": 12,
                "temperature": 0,
                "logprobs": 0,
            }
            [choice] = server.http.post("/v1/completions", json=body).json()["choices"]
            assert (choice["logprobs"]["tokens"] == expected) == (prompt == QUESTION)
        chunks = server.chunks(QUESTION, n=2, max_tokens=3, ignore_eos=True, stream_options={})
        assert chunks[-1]["usage"]["completion_tokens"] == 6


def states(root, *flags):
    report = patcher_json("apply", "--root", root, *flags)
    return {overlay["name"]: overlay["state"] for overlay in report["overlays"]}


def test_beside_kernels_a_trap_in_a_guarded_file_is_mended_from_outside(roots, tree):
    before, after = roots(tree, kernels=True), roots(tree, kernels=True, patched=True)
    report = patcher("detect", "--root", after).stdout
    for trap in ("block-copy", "prefix-attention"):
        assert f"mended       {trap}" in report
        file = f"{VLLM}/{known_traps()[trap].declared.file}"
        assert (after / file).read_bytes() == (before / file).read_bytes()


def test_an_overlay_applies_only_where_its_fault_is(sandbox):
    vllm = sandbox / VLLM
    replace_in(
        vllm / "entrypoints/openai/api_server.py", '("", args.port)', "(args.host, args.port)"
    )
    theirs = "from theirs import context_attention_fwd\n_PARTITION_SIZE = "
    replace_in(vllm / "attention/ops/paged_attn.py", "\n_PARTITION_SIZE = ", f"\n{theirs}")
    replace_in(vllm / "_custom_ops.py", "ixf_F.copy_blocks", "ixf_F.vllm_copy_cache")
    found = states(sandbox)
    assert [name for name in found if found[name] == "needless"] == [
        "host-ignored",
        "prefix-attention",
        "qwen3-5-registry",  # The sandbox has no model of the vendor's.
    ]
    assert not (vllm / "_overlays/host_ignored").exists()
    kernels = (vllm / "worker/cache_engine.py").read_text()
    assert ("swap_in_torch" in kernels, "copy_in_torch" in kernels) == (True, False)
