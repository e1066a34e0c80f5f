"""Runs in each process of a test's rehearsal: the stand-in, and then what makes it start sooner."""

import _imp
import gc
import hashlib
import marshal
import os
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

COMPILED = Path(os.environ["PATCHER_TEST_COMPILED"])
compile_anew, run_module = SourceFileLoader.source_to_code, SourceFileLoader.exec_module


def compile_once(loader, source, path, **options):
    """Each stage is a new copy of the tree, with no bytecode. So bytecode is kept by content."""
    kept = COMPILED / hashlib.sha256(MAGIC_NUMBER + source).hexdigest()
    if kept.exists():
        code = marshal.loads(kept.read_bytes())
        _imp._fix_co_filename(code, str(path))
        return code
    code = compile_anew(loader, source, path, **options)
    partial = kept.with_suffix(f".{os.getpid()}-{id(code)}")
    partial.write_bytes(marshal.dumps(code))
    partial.replace(kept)
    return code


def run_and_adapt(loader, module):
    run_module(loader, module)
    if module.__name__ == "vllm.model_executor.models.registry":
        # It reads a model's class in a second process, which imports torch and vLLM once more.
        module._run_in_subprocess = lambda inspect: inspect()
    elif module.__name__ in ("vllm", "vllm.entrypoints.openai.api_server"):
        gc.freeze()  # Each engine that starts collects garbage thrice, among all that is imported.


gc.set_threshold(100_000)  # Imports make many objects, and little garbage.
SourceFileLoader.source_to_code = compile_once
SourceFileLoader.exec_module = run_and_adapt

if "PATCHER_TEST_COVERAGE" in os.environ:
    import measuring

    measuring.start()
    os.register_at_fork(after_in_child=measuring.start)

import patcher_standin  # noqa: E402

patcher_standin.install()
