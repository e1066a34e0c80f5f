"""What a vLLM tree can do already, read from its source."""

import ast
import posixpath
import re
from typing import NamedTuple

from patcher.payloads import load_payload
from patcher.syntax.names import imported_by, strings, table
from patcher.syntax.outline import definitions
from patcher.syntax.patterns import Pattern
from patcher.syntax.source import BadSource
from patcher.tree import layout
from patcher.tree.installation import Installation
from patcher.tree.layout import CONFIG_LOADER as CONFIG_LOADER
from patcher.tree.layout import ENGINE_FLAGS as ENGINE_FLAGS
from patcher.tree.layout import MODEL_REGISTRY as MODEL_REGISTRY
from patcher.tree.modules import Missing, Unknowable

# The paths in 0.6.3. `layout` finds these files in any release.
SERVER_FLAGS = "entrypoints/openai/cli_args.py"
TOOL_PARSERS = "entrypoints/openai/tool_parsers"

OUR_MODEL = "qwen3-5-model"  # The overlay.
QWEN3_5_ARCHITECTURES: tuple[str, ...] = load_payload(OUR_MODEL).ARCHITECTURES
QWEN3_5_MODEL_TYPES = ("qwen3_5", "qwen3_5_text", "qwen3_5_moe", "qwen3_5_moe_text")
QWEN3_TOOL_PARSERS = ("qwen3_coder", "qwen3_xml")


class Model(NamedTuple):
    """A registry entry: a module, by default under `models/`, and a class in it."""

    module: str
    name: str

    @property
    def full_module(self) -> str:
        is_whole = self.module.startswith("vllm.")
        return self.module if is_whole else f"vllm.model_executor.models.{self.module}"

    def exists(self, vllm: Installation) -> bool:
        try:
            vllm.modules.require_class(self.full_module, self.name)
        except (Missing, Unknowable, BadSource):
            return False
        return True

    def is_missing(self, vllm: Installation) -> bool:
        """Whether the class is certainly absent, and not merely hard to find in the source."""
        try:
            vllm.modules.require_class(self.full_module, self.name)
        except (Missing, Unknowable, BadSource) as problem:
            return not isinstance(problem, Unknowable)
        return False


def registered_models(vllm: Installation) -> dict[str, Model]:
    return {
        architecture: Model(*strings(value))
        for architecture, value in table(vllm.syntax(MODEL_REGISTRY), "_VLLM_MODELS").items()
        if isinstance(value, ast.Tuple) and len(strings(value)) == 2
    }


def takes_our_model(vllm: Installation) -> bool:
    """Whether the engine is the one that it was shown to work in. 0.6.3.post1's is not."""
    return layout.has_v063_server(vllm) and vllm.has(layout.BLOCK_MANAGER)


def has_our_model(vllm: Installation) -> bool:
    """Our model takes all four Qwen3.5 names, whatever the registry's table says of them."""
    return {*QWEN3_5_ARCHITECTURES} <= {*our_architectures(vllm)}


def our_architectures(vllm: Installation) -> list[str]:
    """The names that our model serves. Beside a model of the tree's, they may be only some."""
    if not vllm.has("_overlays/qwen3_5_model/__init__.py"):
        return []
    hooks = Pattern("register_qwen3_5(...)").find(vllm.syntax(MODEL_REGISTRY))
    return [name for hook in hooks for name in strings(hook.node) or QWEN3_5_ARCHITECTURES]


def vendors_class(vllm: Installation, architecture: str) -> Model | None:
    """A class that the tree really has. The text model serves the multimodal name as well."""
    text_only = architecture.replace("ConditionalGeneration", "CausalLM")
    candidates = (
        Model(module, name)
        for name in (architecture, text_only)
        for module in ("qwen3_5", "qwen3_5_moe")
    )
    return next((model for model in candidates if model.exists(vllm)), None)


def has_vendors_model(vllm: Installation) -> bool:
    """Whether the tree brings a Qwen3.5 model of its own, registered or not."""
    files = (f"model_executor/models/{name}.py" for name in ("qwen3_5", "qwen3_5_moe"))
    return any(map(vllm.has, files)) or bool(_in_the_table(vllm))


def has_our_speculation(vllm: Installation) -> bool:
    return vllm.holds(ENGINE_FLAGS, "from vllm._overlays.qwen3_5_mtp import with_speculation")


def qwen3_5_architectures(vllm: Installation) -> list[str]:
    """The Qwen3.5 names that are registered and lead to a class."""
    ours = our_architectures(vllm)
    served = ours if has_our_model(vllm) else [*ours, *_in_the_table(vllm)]
    return [name for name in QWEN3_5_ARCHITECTURES if name in served]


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
        files = ("configuration_auto.py", "auto_mappings.py")
        listing = b"".join(transformers.read(f"models/auto/{file}") for file in files)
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
    """The names that `--tool-call-parser` takes. Only files that hold the word `like` are read."""
    ours = QWEN3_TOOL_PARSERS if _offers(vllm, layout.TOOL_PARSERS, "offer_tool_parser") else ()
    return sorted({*ours, *own_parsers(vllm, layout.TOOL_PARSERS, like)})


def reasoning_parsers(vllm: Installation) -> list[str]:
    """The names that `--reasoning-parser` takes."""
    flags = layout.SERVER_FLAGS.find(vllm)
    has_our_flag = flags and re.search(b"overlay_reasoning_parser|@taking_qwen3", vllm.read(flags))
    is_offered = has_our_flag or _offers(vllm, layout.REASONING_PARSERS, "offer_reasoning_parser")
    return sorted(
        {*(["qwen3"] if is_offered else []), *own_parsers(vllm, layout.REASONING_PARSERS)}
    )


def own_parsers(
    vllm: Installation, manager: layout.Place, like: str = "register"
) -> dict[str, str]:
    """Each name that a manager's package registers, with the parser's file.

    A file registers nothing unless the package imports it, or lists it in a lazy table.
    """
    init = manager.package(vllm)
    if init is None:
        return {}
    folder, module = posixpath.dirname(init), vllm.syntax(init)
    package = f"vllm.{folder.replace('/', '.')}"
    found = {
        name: f"{folder}/{strings(entry)[0]}.py"
        for lazy in ("_TOOL_PARSERS_TO_REGISTER", "_REASONING_PARSERS_TO_REGISTER")
        for name, entry in table(module, lazy).items()
        if strings(entry)
    }
    imported = {
        f"{item.module}.{item.name}" if item.module == package else item.module
        for statement in module.body
        for item in imported_by(statement, package)
    }
    for match in Pattern(f"{manager.definition}.register_lazy(...)").find(module):
        if len(words := strings(match.node)) > 1:  # As some kits have it: the name, and its module.
            found[words[0]] = vllm.file_of(words[1]) or init
    registration = Pattern(f"{manager.definition}.register_module(...)")
    for file in filter(None, map(vllm.file_of, sorted(imported))):
        if like.encode() in vllm.read(file):
            for match in registration.find(vllm.syntax(file)):
                found |= dict.fromkeys(strings(match.node), file)
    return found


def _offers(vllm: Installation, manager: layout.Place, hook: str) -> bool:
    init = manager.package(vllm)
    return bool(init and vllm.holds(init, f"{hook}(...)"))


def has_flag(vllm: Installation, flag: str) -> bool:
    files = filter(None, (layout.SERVER_FLAGS.find(vllm), ENGINE_FLAGS))
    if any(flag.encode() in vllm.read(file) and vllm.holds(file, repr(flag)) for file in files):
        return True
    # From 0.10, each field of a dataclass there becomes a flag.
    source = vllm.read(layout.SERVER_FLAGS.find(vllm) or SERVER_FLAGS)
    field = re.escape(flag.removeprefix("--").replace("-", "_"))
    return b"FrontendArgs" in source and bool(re.search(rf"^\s+{field}\s*:".encode(), source, re.M))


def has_route(vllm: Installation, path: str) -> bool:
    """Whether a file under `entrypoints/` gives the server a POST route of this path."""
    adds = re.compile(rf"""(post|route)\(\s*(path=)?["']{re.escape(path)}["']""".encode())
    files = (file for file in vllm.files.walk(f"{vllm.path}/entrypoints") if file.endswith(".py"))
    return any(adds.search(vllm.read(posixpath.relpath(file, vllm.path))) for file in files)


def binds_everywhere(vllm: Installation) -> list[tuple[str, str]]:
    """Each function of the server that ignores --host, with the address that it binds."""
    file = "entrypoints/openai/api_server.py"
    return [
        (name, address)
        for name, _ in definitions(vllm.syntax(file))
        for address in ("('', args.port)", "('0.0.0.0', args.port)")
        if vllm.holds(file, f"(...).bind({address})", name)
    ]


def misses_opened_reasoning(vllm: Installation) -> bool:
    """Whether its `qwen3` waits for the model to write `<think>`, as from 0.9 to 0.16."""
    theirs = own_parsers(vllm, layout.REASONING_PARSERS, "qwen3").get("qwen3")
    return bool(theirs and re.search(rb"start_token not in model_output\s+or\b", vllm.read(theirs)))


def made_for_qwen3_5(vllm: Installation) -> str:
    """Says so if the tree has the model, the parsers and the flags itself, as from 0.17."""
    is_whole = (
        not layout.has_v063_engine(vllm)  # There, all of this would be a kit's back-port.
        and has_flag(vllm, "--default-chat-template-kwargs")
        and "qwen3" in own_parsers(vllm, layout.REASONING_PARSERS, "qwen3")
        and {*QWEN3_TOOL_PARSERS} <= {*own_parsers(vllm, layout.TOOL_PARSERS, "qwen3_")}
        and "Qwen3_5ForConditionalGeneration" in _in_the_table(vllm)
        and not misses_opened_reasoning(vllm)
    )
    return "this vLLM supports Qwen3.5 itself" if is_whole else ""
