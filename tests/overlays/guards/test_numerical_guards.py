"""The models here are our own. Lines that a kernel's path runs too end in `# kernel`."""

import ast
import math
import random
from pathlib import Path

import pytest

from overlays.fixes.numerical_guards.deltarule import find_fallbacks, missing_guards
from patcher.edits import State, edit_source
from patcher.targets import load_target
from tests.reformatting import meaning, reformat
from tests.servers import run_inside
from tests.support import VLLM, copy_root, patcher, write

MODELS = {
    file.name.removesuffix(".py.txt"): file.read_bytes()
    for file in sorted(Path(__file__).with_name("models").iterdir())
}
VENDORS_MODEL = f"{VLLM}/model_executor/models/qwen3_5.py"
FLOOR, CEILING, WIDEN, FIT = ".clamp(min=-100.0)", ".clamp(max=0.0)", ".float()", "float('inf')"


def guarded(source):
    edits = [edit for it in find_fallbacks(ast.parse(source)) for edit in missing_guards(it)]
    result = edit_source(source, edits)
    assert {outcome.state for outcome in result.outcomes} <= {State.APPLICABLE}
    return result.source


def gained(source):
    result = guarded(source)
    guards = (FLOOR, CEILING, WIDEN, FIT)
    return {it for it in guards if result.count(it.encode()) > source.count(it.encode())}


@pytest.mark.parametrize(
    ("name", "missing"),
    [
        ("chunked", {FLOOR, CEILING, WIDEN, FIT}),
        ("partly_guarded", {FLOOR, FIT}),
        ("recurrent", {WIDEN, FIT}),
        ("inline", {WIDEN, FIT}),
        ("per_sequence", {WIDEN, FIT}),
    ],
)
def test_only_the_missing_guards_are_added(name, missing):
    assert gained(MODELS[name]) == missing
    once = guarded(MODELS[name])
    assert find_fallbacks(ast.parse(once))
    assert guarded(once) == once


def test_a_floor_counts_only_before_the_sum():
    source, total = MODELS["chunked"], b"g[:, part].cumsum(-1)"
    assert FLOOR in gained(source.replace(total, total + b".clamp(-20, 20)"))
    assert FLOOR not in gained(source.replace(total, b"torch.clip(g[:, part], -60).cumsum(-1)"))


@pytest.mark.parametrize("name", MODELS)
def test_imports_and_kernel_paths_keep_their_bytes(name):
    def untouchable(source):
        lines = source.splitlines(keepends=True)
        return [line for line in lines if b"# kernel" in line or b"import " in line]

    source = MODELS[name].replace(b"\n", b"\r\n")
    result = guarded(source)
    assert untouchable(result) == untouchable(source)
    assert result.count(b"\n") == result.count(b"\r\n")


@pytest.mark.parametrize("name", MODELS)
def test_formatting_makes_no_difference(name):
    other = reformat(MODELS[name], random.Random(name))
    assert meaning(guarded(other)) == meaning(guarded(MODELS[name]))


LOOKALIKES = """
import torch
import triton
import triton.language as tl

def streaming_softmax(q, keys, values, top, total):
    for k, v in zip(keys, values):
        scores = q @ k.T
        higher = torch.maximum(top, scores.max())
        total = total * (top - higher).exp() + (scores - higher).exp() @ v
    return total

def linear_attention(q, k, v, g, state):
    state = state * g.exp() + k.T @ v
    return q @ state

@triton.jit
def kernel(k, v, h):
    h += k[:, None] * (v - tl.sum(h * k[:, None], 0))
"""


def test_what_only_resembles_the_rule_is_no_fallback():
    assert find_fallbacks(ast.parse(LOOKALIKES)) == []
    corrected = LOOKALIKES.replace("k.T @ v", "k.T @ (v - k @ state)")
    assert [it.name for it in find_fallbacks(ast.parse(corrected))] == ["linear_attention"]


@pytest.fixture
def equipped(roots, tmp_path):
    return copy_root(roots(kernels=True), tmp_path / "root")


def test_it_edits_the_vendors_model_only_on_request(equipped):
    model = equipped / VENDORS_MODEL
    source = model.read_bytes() + MODELS["chunked"]
    write(model, source)
    assert "numerical-guards" not in load_target("corex").overlays
    patcher("apply", "--root", equipped, "--with", "numerical-guards")
    assert model.read_bytes() == guarded(source) != source


def test_it_says_where_it_finds_no_fallback(equipped):
    output = patcher("apply", "--root", equipped, "--dry-run", "--with", "numerical-guards").stderr
    assert "no torch fallback of the delta rule shows in model_executor/models/qwen3_5.py" in output


MEASURE = """
import runpy, sys, torch
from pathlib import Path
from patcher_standin.half import Upcasting

def inputs(case):
    torch.manual_seed(0)
    q, k, v = torch.randn(16, 2, 8), torch.randn(16, 2, 8), torch.randn(16, 2, 4)
    g, beta = -torch.rand(16, 2) / 4, torch.rand(16, 2)
    if case == "large values":  # All fit fp16. The state and the output don't.
        k[:] = torch.eye(8).repeat(2, 1)[:, None]
        q, v, g, beta = q.abs() + 2, (v.abs() * 5e3 + 4e4).clamp(max=6e4), g / 100, beta * 0 + 1
    elif case == "fast decay":
        g[1::4] = -30
    elif case == "infinite decay":  # As from an exp(A_log) that overflowed.
        g[5] = -torch.inf
    elif case == "NaN":
        v[0] = torch.nan
    return [x.half() for x in (q, k, v, g, beta)]

def truth(q, k, v, g, beta):
    q, k = (x / x.norm(dim=-1, keepdim=True) for x in (q, k))
    state, out = torch.zeros(2, 8, 4).double(), []
    for q, k, v, g, beta in zip(q, k[..., None], v[:, None].transpose(1, 2), g, beta):
        erase = torch.eye(8) - beta[:, None, None] * k @ k.mT
        state = g.exp()[:, None, None] * erase @ state + beta[:, None, None] * k @ v
        out.append((q[:, None] @ state)[:, 0])
    return torch.stack(out)

def normed(out):  # As the model does next.
    return out.double() * out.double().square().mean(-1, keepdim=True).rsqrt()

result = {"torch": torch.__version__}
for file in Path(sys.argv[1]).glob("*.py"):
    run = runpy.run_path(file)["run"]
    found = result[file.stem] = {}
    for case in ("ordinary", "large values", "fast decay", "infinite decay", "NaN"):
        given = inputs(case)
        with Upcasting():
            out, state = run(*given)
        error = (normed(out) - normed(truth(*(x.double() for x in given)))).abs().max()
        found[case] = {"error": error.item(), "dtypes": [out.dtype, state.dtype]}
        found[case]["all_nan"] = out.isnan().all().item()
    found["float32"] = [it.tolist() for it in run(*(x.float() for x in inputs("ordinary")))]
"""


@pytest.fixture(scope="module")
def measured(roots, tmp_path_factory):
    """Each model's error against the rule in float64, with and without the guards."""
    folder = tmp_path_factory.mktemp("models")
    for name, source in MODELS.items():
        write(folder / f"{name}.py", source)
        write(folder / f"{name}-guarded.py", guarded(source))
    results = run_inside(roots(), MEASURE, folder)
    assert results["torch"].startswith("2.1.")
    return {name: (results[name], results[f"{name}-guarded"]) for name in MODELS}


@pytest.mark.parametrize(
    ("name", "case"),
    [
        *((name, "large values") for name in MODELS),
        ("chunked", "fast decay"),
        ("chunked", "infinite decay"),
        ("partly_guarded", "infinite decay"),
    ],
)
def test_fp16_input_that_gave_nan_gives_the_right_result(measured, name, case):
    without, with_guards = (it[case]["error"] for it in measured[name])
    assert math.isnan(without)
    assert with_guards < 0.01


@pytest.mark.parametrize("name", MODELS)
def test_ordinary_input_gives_what_it_gave(measured, name):
    without, with_guards = measured[name]
    assert with_guards["float32"] == without["float32"]
    assert with_guards["ordinary"]["dtypes"] == without["ordinary"]["dtypes"]
    assert with_guards["ordinary"]["error"] <= without["ordinary"]["error"] < 0.05


@pytest.mark.parametrize("name", MODELS)
def test_nan_stays_nan(measured, name):
    _, with_guards = measured[name]
    assert with_guards["NaN"]["all_nan"]
