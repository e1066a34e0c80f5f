"""What a vLLM tree can do already, read from its source."""

import ast
from typing import NamedTuple

from patcher.syntax.names import imported_by, strings, table
from patcher.syntax.patterns import Pattern
from patcher.tree.installation import Installation
from patcher.tree.modules import Missing, Unknowable

MODEL_REGISTRY = "model_executor/models/registry.py"
CONFIG_LOADER = "transformers_utils/config.py"
ENGINE_FLAGS = "engine/arg_utils.py"
SERVER_FLAGS = "entrypoints/openai/cli_args.py"
TOOL_PARSERS = "entrypoints/openai/tool_parsers"
_TOOL_PACKAGE = "vllm.entrypoints.openai.tool_parsers"

OUR_MODEL = "qwen3-5-model"  # The overlay.
QWEN3_5_ARCHITECTURES = (
    "Qwen3_5ForCausalLM",
    "Qwen3_5ForConditionalGeneration",
    "Qwen3_5MoeForCausalLM",
    "Qwen3_5MoeForConditionalGeneration",
)
QWEN3_5_MODEL_TYPES = ("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text")


class Model(NamedTuple):
    """A registry entry: a module under `models/`, and a class in it."""

    module: str
    name: str

    @property
    def full_module(self) -> str:
        return f"vllm.model_executor.models.{self.module}"

    def exists(self, vllm: Installation) -> bool:
        try:
            vllm.modules.require_class(self.full_module, self.name)
        except (Missing, Unknowable):
            return False
        return True


def registered_models(vllm: Installation) -> dict[str, Model]:
    return {
        architecture: Model(*strings(value))
        for architecture, value in table(vllm.syntax(MODEL_REGISTRY), "_VLLM_MODELS").items()
        if isinstance(value, ast.Tuple) and len(strings(value)) == 2
    }


def has_our_model(vllm: Installation) -> bool:
    """It takes all four Qwen3.5 names, whatever the registry's table says of them."""
    is_hooked = vllm.holds(MODEL_REGISTRY, "register_qwen3_5(ModelRegistry)")
    return is_hooked and vllm.has("_overlays/qwen3_5_model/__init__.py")


def has_vendors_model(vllm: Installation) -> bool:
    """Whether the tree brings a Qwen3.5 model of its own, registered or not."""
    files = (f"model_executor/models/{name}.py" for name in ("qwen3_5", "qwen3_5_moe"))
    return any(map(vllm.has, files)) or bool(_in_the_table(vllm))


def has_our_speculation(vllm: Installation) -> bool:
    return vllm.holds(ENGINE_FLAGS, "from vllm._overlays.qwen3_5_mtp import with_speculation")


def qwen3_5_architectures(vllm: Installation) -> list[str]:
    """The Qwen3.5 names that are registered and lead to a class."""
    return list(QWEN3_5_ARCHITECTURES) if has_our_model(vllm) else _in_the_table(vllm)


def _in_the_table(vllm: Installation) -> list[str]:
    models = registered_models(vllm)
    return [name for name in QWEN3_5_ARCHITECTURES if name in models and models[name].exists(vllm)]


def own_configs(vllm: Installation) -> set[str]:
    """The model types for which vLLM has a config class of its own."""
    return set(table(vllm.syntax(CONFIG_LOADER), "_CONFIG_REGISTRY"))


def qwen3_5_configs(vllm: Installation) -> list[str]:
    """The Qwen3.5 model types for which vLLM, or a model folder of transformers, has a config."""
    known = own_configs(vllm)
    if transformers := vllm.beside("transformers"):
        listing = transformers.read("models/auto/configuration_auto.py")
        known.update(
            model_type
            for model_type in QWEN3_5_MODEL_TYPES
            if model_type.encode() in listing
            and transformers.has(f"models/{model_type.removesuffix('_text')}/__init__.py")
        )
    return [model_type for model_type in QWEN3_5_MODEL_TYPES if model_type in known]


def reads_v5_tokenizers(transformers: Installation) -> bool:
    return transformers.has("tokenization_utils_tokenizers.py")


def tool_parsers(vllm: Installation, like: str = "register_module") -> list[str]:
    """The names that `--tool-call-parser` takes, from the files that hold the word `like`.

    A parser's file registers nothing unless the package imports it.
    """
    imported = {
        f"{item.module}.{item.name}" if item.module == _TOOL_PACKAGE else item.module
        for statement in vllm.syntax(f"{TOOL_PARSERS}/__init__.py").body
        for item in imported_by(statement, _TOOL_PACKAGE)
    }
    files = (vllm.file_of(module) for module in imported)
    registration = Pattern("ToolParserManager.register_module(...)")
    return sorted(
        {
            name
            for file in files
            if file and like.encode() in vllm.read(file)
            for match in registration.find(vllm.syntax(file))
            for name in strings(match.node)
        }
    )


def has_flag(vllm: Installation, flag: str) -> bool:
    return any(
        flag.encode() in vllm.read(file) and vllm.holds(file, repr(flag))
        for file in (SERVER_FLAGS, ENGINE_FLAGS)
    )
