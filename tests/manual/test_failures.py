"""Each message that docs/failures.md quotes is still in the source that prints it."""

import ast
import re

from tests.manual.pages import PAGES
from tests.support import REPOSITORY, TRANSFORMERS, VLLM

_OF_VLLM = (
    *("config.py", "engine/async_llm_engine.py", "model_executor/models/registry.py"),
    *("entrypoints/chat_utils.py", "entrypoints/openai/*.py", "worker/worker.py"),
)
# Worded by Python or a library, so no source here holds them.
_OF_OTHERS = {
    "unrecognized arguments: --reasoning-parser",
    "unrecognized arguments: --speculative-config",
    "NameError: name 'context_attention_fwd' is not defined",
    "'list' object has no attribute 'keys'",
    "Extra inputs are not permitted",
    "CUDA out of memory",
}


def quoted():
    """The messages in the first column: patcher's own, and those under vLLM's heading."""
    text = PAGES["failures.md"].path.read_text(encoding="utf-8")
    ours, theirs = text.split("\n## vLLM's own messages\n")
    cells = (re.findall(r"(?m)^\| (`.*?) \|", part) for part in (ours, theirs))
    return [[m for cell in part for m in re.findall(r"`(.+?)`", cell)] for part in cells]


def strings_of(files):
    """Every string on a line of its own, docstrings aside. A NUL marks where a value is put in."""
    found = []
    for file in files:
        nodes = [ast.parse(file.read_bytes())]
        while nodes:
            match node := nodes.pop():
                case ast.Expr(ast.Constant()):
                    continue
                case ast.Constant(str(text)):
                    found.append(text)
                case ast.JoinedStr(parts):
                    texts = (p.value if isinstance(p, ast.Constant) else "\0" for p in parts)
                    found.append("".join(texts))
            nodes.extend(ast.iter_child_nodes(node))
    return "\n".join(text.replace("\n", " ") for text in found)


def absent(messages, strings):
    patterns = {m: ".*".join(map(re.escape, m.split("..."))) for m in messages}
    return {message for message, pattern in patterns.items() if not re.search(pattern, strings)}


def test_patchers_messages_exist():
    ours, _ = quoted()
    files = [*REPOSITORY.glob("patcher/**/*.py"), *REPOSITORY.glob("overlays/**/*.py")]
    made_up = "The tree is ... on fire"
    assert len(ours) > 50
    assert absent([*ours, made_up], strings_of(files)) == {made_up}


def test_vllms_messages_exist(roots):
    _, theirs = quoted()
    files = [file for pattern in _OF_VLLM for file in (roots() / VLLM).glob(pattern)]
    files += (roots() / TRANSFORMERS).glob("models/auto/*tion_auto.py")
    assert absent(theirs, strings_of(files)) == _OF_OTHERS
