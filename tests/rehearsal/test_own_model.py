"""A tree's own Qwen3.5, on its torch paths."""

import json

import pytest

from patcher.rehearsal.small_qwen import write_small_qwen
from patcher.rehearsal.traits import IN_PROCESS, Traits, traits_of
from patcher.smoke.features import RED_SQUARE
from tests.conftest import KITS
from tests.servers import started
from tests.support import VLLM, copy_root, patcher, write

MODEL = f"{VLLM}/model_executor/models/qwen3_5.py"
HANDLER = f"{VLLM}/entrypoints/openai/serving_chat.py"


def test_a_model_counts_once_it_loads_weights(roots, tmp_path):
    root = copy_root(roots("kit"), tmp_path / "root")
    assert traits_of(root) == Traits((), ())
    write(root / MODEL, f"{(root / MODEL).read_text()}\n    def load_weights(self, weights): ...\n")
    assert traits_of(root).architectures == ("Qwen3_5MoeForCausalLM",)


@pytest.mark.parametrize(("patched", "calls"), [(False, ("get_slots",)), (True, ())])
def test_only_the_trees_own_need_of_an_engine_at_hand_is_met(roots, tmp_path, patched, calls):
    root = copy_root(roots(patched=patched), tmp_path / "root")
    file = root / (HANDLER if not patched else f"{VLLM}/_overlays/chat_api/v063/serving_chat.py")
    write(file, f"{file.read_text()}\n\ndef slots(self):\n    self.engine_client.get_slots()\n")
    assert traits_of(root).unserved_calls == calls


def test_a_small_model_has_an_image_processor_that_suits_its_tower(tmp_path):
    write_small_qwen(tmp_path, "Qwen3_5ForCausalLM")
    processor, config = (
        json.loads((tmp_path / name).read_text())
        for name in ("preprocessor_config.json", "config.json")
    )
    assert processor["patch_size"] == config["vision_config"]["patch_size"]


@pytest.mark.thorough
@pytest.mark.parametrize("kit", KITS[:1], ids=lambda root: root.name)
def test_numerical_guards_leave_its_answers_unchanged(kit, tmp_path):
    root, model = copy_root(kit, tmp_path / "root"), tmp_path / "model"
    write_small_qwen(model, traits_of(root).architectures[0])
    image = {"type": "image_url", "image_url": {"url": RED_SQUARE}}
    long = "One sentence after another. " * 90
    questions = "Hello.", long, long, [{"role": "user", "content": [image]}]
    flags = IN_PROCESS, "--enable-chunked-prefill", "--enable-prefix-caching"
    sizes = "--max-num-batched-tokens", "2048", "--max-num-seqs", "1"

    def answers(*overlays):
        patcher("apply", "--root", root, *overlays)
        with started(tmp_path, root, *flags, *sizes, model=model) as server:
            fields = {"temperature": 0, "max_tokens": 8, "logprobs": True, "top_logprobs": 1}
            choices = [server.answer(question, **fields)["choices"][0] for question in questions]
        tokens = [token for choice in choices for token in choice["logprobs"]["content"]]
        return [it["token"] for it in tokens], [it["logprob"] for it in tokens]

    (tokens, scores), source = answers(), (root / MODEL).read_bytes()
    guarded = answers("--with", "numerical-guards")
    assert (root / MODEL).read_bytes() != source
    assert len(set(tokens)) > 4
    assert guarded == (tokens, pytest.approx(scores, abs=1e-5))
