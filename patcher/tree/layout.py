"""Where a vLLM tree keeps its serving code. Each place is found by what it defines."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from patcher.syntax.patterns import Pattern
from patcher.tree.installation import Installation

MODEL_REGISTRY = "model_executor/models/registry.py"
CONFIG_LOADER = "transformers_utils/config.py"
ENGINE_FLAGS = "engine/arg_utils.py"
BLOCK_MANAGER = "core/block_manager_v2.py"


class Place(NamedTuple):
    definition: str  # A top-level class or function.
    usual: tuple[str, ...]  # The definition's files in the published releases.
    may_move: bool = False  # Every release has it, so a fork's may be anywhere in `entrypoints/`.

    def find(self, vllm: Installation) -> str | None:
        """The file that defines it. One that only re-exports it doesn't count."""
        defines = re.compile(rf"^(class|(async\s+)?def)\s+{self.definition}\b".encode(), re.M)
        return next((file for file in self._files(vllm) if defines.search(vllm.read(file))), None)

    def package(self, vllm: Installation) -> str | None:
        """The `__init__.py` beside that file."""
        file = self.find(vllm)
        return file and f"{posixpath.dirname(file)}/__init__.py"

    def _files(self, vllm: Installation) -> Iterator[str]:
        yield from self.usual
        for path in vllm.files.walk(f"{vllm.path}/entrypoints") if self.may_move else ():
            if path.endswith(".py") and not path.endswith("/run_batch.py"):
                yield posixpath.relpath(path, vllm.path)


_OPENAI = "entrypoints/openai"
CHAT_HANDLER = Place(
    "OpenAIServingChat",
    (f"{_OPENAI}/serving_chat.py", f"{_OPENAI}/chat_completion/serving.py"),
    may_move=True,
)
CHAT_REQUEST = Place(
    "ChatCompletionRequest",
    (f"{_OPENAI}/protocol.py", f"{_OPENAI}/chat_completion/protocol.py"),
    may_move=True,
)
APP_STATE = Place(
    "init_app_state",
    (f"{_OPENAI}/api_server.py", "entrypoints/launchers/api_server/app_state.py"),
    may_move=True,
)
APP = Place("build_app", (f"{_OPENAI}/api_server.py", "entrypoints/launchers/app.py"))
SERVER_FLAGS = Place(
    "make_arg_parser",
    tuple(f"entrypoints/{folder}/cli_args.py" for folder in ("openai", "launchers", "common")),
    may_move=True,
)
ARGUMENTS_LOG = Place(
    "log_non_default_args",
    (f"{_OPENAI}/cli_args.py", "entrypoints/utils.py", "entrypoints/common/startup.py"),
)
TOOL_PARSERS = Place(
    "ToolParserManager",
    tuple(f"{top}tool_parsers/abstract_tool_parser.py" for top in ("", f"{_OPENAI}/")),
)
REASONING_PARSERS = Place(
    "ReasoningParserManager",
    tuple(
        f"{top}/abs_reasoning_parsers.py" for top in ("reasoning", f"{_OPENAI}/reasoning_parsers")
    ),
)
TOKENIZER_LOADERS = ("transformers_utils/tokenizer.py", "tokenizers/hf.py")


def tokenizer_loader(vllm: Installation) -> str | None:
    """The file that opens a Hugging Face tokenizer."""
    call = "AutoTokenizer.from_pretrained"
    return next((file for file in TOKENIZER_LOADERS if vllm.holds(file, call)), None)


def renamed(vllm: Installation, file: str) -> str:
    """What a file of 0.6.3 is called in this tree. 0.6.3.post1 has renamed one."""
    if file == SERVER_FLAGS.usual[0]:
        return SERVER_FLAGS.find(vllm) or file
    return file if vllm.has(file) else {BLOCK_MANAGER: "core/block_manager.py"}.get(file, file)


def too_old(vllm: Installation) -> str:
    """What shows that a tree is from before 0.6.3, if anything does."""
    if TOOL_PARSERS.find(vllm) or vllm.has(MODEL_REGISTRY):
        return ""
    return f"it has no {MODEL_REGISTRY} and no {TOOL_PARSERS.definition}"


def has_v063_engine(vllm: Installation) -> bool:
    """Whether the engine is 0.6.3's, the last to take its settings one by one."""
    file = "engine/llm_engine.py"
    if too_old(vllm) or re.search(rb"\bvllm_config\s*:", vllm.read(file)):
        return False
    return vllm.has("core/scheduler.py") and vllm.has(file)


def has_v063_server(vllm: Installation) -> bool:
    """Whether the chat handler is 0.6.3's as well, the last to tokenize for itself."""
    tokenizing = Pattern("self._tokenize_prompt_input(...)", CHAT_HANDLER.definition)
    return has_v063_engine(vllm) and bool(tokenizing.find(vllm.syntax(CHAT_HANDLER.usual[0])))


# Users' overlays may call these by their first names.
has_early_engine, has_early_server = has_v063_engine, has_v063_server
