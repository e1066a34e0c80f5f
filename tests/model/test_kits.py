"""Our model on trees that a kit has been through: asked for, or where theirs is missing."""

import json

import pytest

from patcher.tree.abilities import QWEN3_5_ARCHITECTURES, QWEN3_5_MODEL_TYPES
from tests.model.reference import RemoteError, engine_in
from tests.model.scenarios import (
    CROWDED,
    Trial,
    chunked_prefill,
    preemption,
    prefix_hits,
    prompt,
    several_choices,
    speculating,
    swapping,
)
from tests.support import VLLM, copy_root, patcher, patcher_json, replace_in, write

MODELS = f"{VLLM}/model_executor/models"
DENSE, MOE = "Qwen3_5ForCausalLM", "Qwen3_5MoeForCausalLM"
ALIASES = {"Qwen3_6MoeForCausalLM": MOE, "Qwen3MoeForCausalLM": MOE}
LAST_ENTRY = "    **_SPECULATIVE_DECODING_MODELS,\n"
QWEN3 = {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}
OURS = "result = [name for name in {!r} if is_ours([name])]"
# Like a kit's, it has none of the fields that our model reads.
THEIR_CONFIG = """
from transformers import PretrainedConfig
class TheirConfig(PretrainedConfig):
    pass
_CONFIG_REGISTRY_OVERRIDE_HF: """
# Ways to go on from a state that only the kit's own model would have.
FAST_FORWARDS = {
    "enlarges": "scheduled.token_chunk_size = sequence.get_len()",
    "skips": "sequence.data.update_num_computed_tokens(sequence.get_len() // 2)",
}
THEIR_SCHEDULER = """
from vllm.core.scheduler import Scheduler
admit = Scheduler._schedule_prefills
def fast_forward(self, *args, **options):
    admitted = admit(self, *args, **options)
    for scheduled in admitted.seq_groups:
        [sequence] = scheduled.seq_group.seqs
        assert not self.block_manager.get_common_computed_block_ids([sequence])
        {}
    return admitted
patch(Scheduler, "_schedule_prefills", fast_forward)
"""
# A prompt's first block is hashed with something that its tokens don't tell, into bytes.
THEIR_SALT = """
from vllm.core.block.prefix_caching_block import PrefixCachingBlock, PrefixCachingBlockAllocator
swap_in, plain = PrefixCachingBlockAllocator.swap_in, PrefixCachingBlock.hash_block_tokens
salts = [1]
def swap_in_unsalted(*args):
    salts[0] = 0
    swap_in(*args)
    salts[0] = 1
def salted(is_first_block, *args, **options):
    key = plain(is_first_block, *args, **options), is_first_block and salts[0]
    return str(hash(key)).encode()
patch(PrefixCachingBlockAllocator, "swap_in", swap_in_unsalted)
patch(PrefixCachingBlock, "hash_block_tokens", staticmethod(salted))
"""


@pytest.mark.parametrize("way", FAST_FORWARDS)
def test_a_kits_fast_forward_has_no_effect(start, way):
    trial = start("dense", before=THEIR_SCHEDULER.format(FAST_FORWARDS[way]), **CROWDED)
    trial.engine.evaluate("""
run, runner.sizes = runner.run_step, []
def watched(step):
    runner.sizes += [len(prefill.token_ids) for prefill in step.prefills]
    return run(step)
runner.run_step = watched
""")
    prefix_hits(trial)
    assert trial.engine.evaluate("result = max(runner.sizes)") == CROWDED["max_num_batched_tokens"]


def test_a_salted_first_block_survives_swapping(start):
    swapping(start("dense", before=THEIR_SALT, **CROWDED))


def register(root, entries, module="qwen3_5"):
    lines = "".join(f"    {name!r}: {(module, cls)!r},\n" for name, cls in entries.items())
    replace_in(root / MODELS / "registry.py", LAST_ENTRY, LAST_ENTRY + lines)


def add_configs(root):
    loader = root / VLLM / "transformers_utils/config.py"
    entries = "".join(f"    {model_type!r}: TheirConfig,\n" for model_type in QWEN3_5_MODEL_TYPES)
    replace_in(loader, "_CONFIG_REGISTRY_OVERRIDE_HF: ", THEIR_CONFIG)
    replace_in(loader, '    "chatglm": ', f'{entries}    "chatglm": ')


def renamed(checkpoint, folder, architecture):
    copy_root(checkpoint, folder)
    config = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", json.dumps({**config, "architectures": [architecture]}))
    return folder


def served_by_us(engine):
    names = [*QWEN3_5_ARCHITECTURES, *ALIASES, "LlamaForCausalLM"]
    return engine.evaluate(
        f"from vllm._overlays.qwen3_5_model import is_ours\n{OURS.format(names)}"
    )


@pytest.mark.thorough
def test_ours_serves_the_names_that_lead_nowhere_and_theirs_the_rest(
    sandbox, checkpoints, reference, tmp_path
):
    write(sandbox / MODELS / "qwen3_5.py", f"class {DENSE}: ...\n")
    register(sandbox, {DENSE: DENSE})
    register(sandbox, {MOE: MOE, **ALIASES}, "qwen3_5_moe")
    add_configs(sandbox)
    report = patcher_json("apply", "--root", sandbox)
    [ours] = [overlay for overlay in report["overlays"] if overlay["name"] == "qwen3-5-model"]
    assert f"only {MOE}, " in ours["reason"]
    assert report["unservable"] == []

    model = renamed(checkpoints("moe"), tmp_path / "model", "Qwen3_6MoeForCausalLM")
    with engine_in(sandbox) as engine:
        assert served_by_us(engine) == [*QWEN3_5_ARCHITECTURES[2:], *ALIASES]
        engine.start(model, **speculating(1))
        Trial(engine, reference, checkpoints("moe")).run({"prompt": prompt(20, 0)})
        theirs = f"""
from vllm.transformers_utils.config import get_config
result = type(get_config({str(checkpoints("dense"))!r}, False)).__name__
"""
        assert engine.evaluate(theirs) == "TheirConfig"


def test_an_entry_is_pointed_at_their_own_class_where_there_is_one(sandbox):
    write(sandbox / MODELS / "qwen3_5.py", f"class {DENSE}: ...\nclass {MOE}: ...\n")
    register(sandbox, {MOE: MOE}, "qwen3_5_moe")
    report = patcher_json("apply", "--root", sandbox)
    states = {overlay["name"]: overlay["state"] for overlay in report["overlays"]}
    assert (states["qwen3-5-registry"], states["qwen3-5-model"]) == ("applied", "needless")


def try_ours(kit, root, model, reference, scenarios):
    copy_root(kit, root)
    patcher("apply", "--root", root, "--target", "corex", "--with", "qwen3-5-model")
    for file in ("model_executor/models/qwen3_5.py", "worker/model_runner.py", "_custom_ops.py"):
        assert (root / VLLM / file).read_bytes() == (kit / VLLM / file).read_bytes()
    with engine_in(root) as engine:
        engine.start(model, **CROWDED, **speculating(2))
        for scenario in scenarios:
            scenario(Trial(engine, reference, model))


@pytest.mark.thorough
def test_on_the_sandboxs_kit_ours_gives_transformers_answers(
    roots, checkpoints, reference, tmp_path
):
    scenarios = (chunked_prefill, swapping, prefix_hits)
    try_ours(roots("kit"), tmp_path / "root", checkpoints("dense"), reference, scenarios)


@pytest.mark.thorough
def test_on_a_real_kit_ours_gives_transformers_answers(real_kit, checkpoints, reference, tmp_path):
    scenarios = (chunked_prefill, preemption, several_choices, swapping, prefix_hits)
    try_ours(real_kit, tmp_path / "root", checkpoints("moe"), reference, scenarios)


@pytest.mark.thorough
def test_a_kit_whose_model_was_never_copied_gets_ours(sandbox, checkpoints, reference, tmp_path):
    register(sandbox, {DENSE: DENSE, MOE: MOE, **ALIASES})
    add_configs(sandbox)
    patcher("apply", "--root", sandbox)
    with engine_in(sandbox) as engine:
        assert served_by_us(engine) == [*QWEN3_5_ARCHITECTURES, *ALIASES]
        engine.start(renamed(checkpoints("moe"), tmp_path / "model", "Qwen3MoeForCausalLM"))
        Trial(engine, reference, checkpoints("moe")).run({"prompt": prompt(20, 0)})

        write(tmp_path / "model/config.json", json.dumps(QWEN3))
        with pytest.raises(RemoteError, match="model_type 'qwen3_moe'"):
            engine.start(tmp_path / "model")
