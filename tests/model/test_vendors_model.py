"""Where the vendor has a model, it stays in charge until the user asks for ours."""

import pytest

from tests.model.reference import RemoteError
from tests.model.scenarios import Trial, prompt, several_choices, speculating
from tests.support import copy_root, patcher, snapshot

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("as_shipped")]

THEIRS = (
    *("models/qwen3_5.py", "_custom_ops.py", "vllm/worker/model_runner.py"),
    *("backends/xformers.py", "ops/paged_attn.py", "ops/prefix_prefill.py", ".so"),
)


def test_by_default_theirs_serves(new_engine, roots, tree, checkpoints):
    with (
        new_engine(roots(tree, kernels=True, patched=True)) as engine,
        pytest.raises(RemoteError, match="NotImplementedError: Qwen3_5ForCausalLM"),
    ):
        engine.start(checkpoints("dense"))


def test_on_request_ours_serves_and_their_files_stay(
    new_engine, roots, tree, checkpoints, reference, tmp_path
):
    root = copy_root(roots(tree, kernels=True), tmp_path / "root")

    def theirs():
        files = {str(name): content for name, content in snapshot(root).items()}
        return {n: c for n, c in files.items() if n.endswith(THEIRS) or "/corex_" in n}

    before = theirs()
    patcher("apply", "--root", root, "--with", "qwen3-5-model")
    assert theirs() == before
    assert len(before) > len(THEIRS)
    with new_engine(root) as engine:
        chunked = {"enable_chunked_prefill": True, "max_num_batched_tokens": 32}
        engine.start(checkpoints("moe"), **chunked, **speculating(2))
        trial = Trial(engine, reference, checkpoints("moe"))
        trial.run({"prompt": prompt(100, 0)})
        several_choices(trial)
