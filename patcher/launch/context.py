"""What the engine would make of a launch, a tree and a model together."""

import ast
import contextlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from patcher.launch.arguments import Options
from patcher.launch.command import Launch
from patcher.launch.findings import Fault
from patcher.launch.model import Model, read_json
from patcher.launch.places import Places
from patcher.patching.detect import System
from patcher.syntax.patterns import Pattern
from patcher.tree import abilities, layout
from patcher.tree.installation import Installation
from patcher.tree.modules import Missing, Unknowable

_LENGTH_KEYS = (
    *("max_position_embeddings", "n_positions", "max_seq_len", "seq_length"),
    *("model_max_length", "max_sequence_length", "max_seq_length", "seq_len"),
)
_UNSCALED_ROPE = ("default", "mrope", "su", "longrope", "llama3")


@dataclass(frozen=True)
class LaunchContext:
    """Each property raises Unknowable where the files can't tell."""

    launch: Launch
    system: System
    vllm: Installation
    options: Options
    places: Places
    given_model: Model | None

    @property
    def source(self) -> str:
        return self.launch.source

    @property
    def model(self) -> Model:
        if self.given_model is None:
            raise Unknowable("no --model was given")
        return self.given_model

    def flag(self, name: str) -> Any:
        return self.options[name]

    def is_set(self, name: str) -> bool:
        return name in self.options.given or bool(self.launch.environment.get(name))

    def model_size(self, *keys: str) -> int | None:
        return self.model.size(*keys)

    def tokenizer_config(self) -> dict[str, Any]:
        try:
            return read_json(self.tokenizer_folder / "tokenizer_config.json")
        except Fault:
            raise Unknowable("the model's tokenizer_config.json can't be read") from None

    @property
    def is_qwen3_5(self) -> bool:
        return self.model.is_qwen3_5

    @cached_property
    def has_v063_engine(self) -> bool:
        """Defaults that an engine settles as it starts are known here for 0.6.3's alone."""
        return layout.has_v063_engine(self.vllm)

    def unless_plugins_add(self, what: str) -> None:
        """Call this before saying that the tree lacks something."""
        if self.system.plugins:
            raise Unknowable(f"a vendor's plugin may register {what}")

    @cached_property
    def has_our_model(self) -> bool:
        return bool(abilities.our_architectures(self.vllm))

    @property
    def runs_our_model(self) -> bool:
        if not self.has_our_model:
            return False
        if self.given_model is None and "--speculative-config" in self.options.given:
            return abilities.has_our_speculation(self.vllm)  # No other model starts with it.
        return not set(self.model.architectures).isdisjoint(abilities.our_architectures(self.vllm))

    @property
    def changes_config(self) -> bool:
        return bool(self.options.given.keys() & {"--hf-overrides", "--hf-config-path"})

    @property
    def tokenizer_folder(self) -> Path:
        folder = self.model.folder
        if "--tokenizer" in self.options.given and self.options["--tokenizer"] not in (
            None,
            self.places.mount,
        ):
            raise Unknowable("--tokenizer names another folder")
        return folder

    @property
    def tensor_parallel(self) -> int:
        return int(self.options["--tensor-parallel-size"] or 1)

    @property
    def pipeline_parallel(self) -> int:
        return int(self.options["--pipeline-parallel-size"] or 1)

    @property
    def in_process(self) -> str | None:
        """The flag that puts the engine in the server's own process."""
        if self.options["--disable-frontend-multiprocessing"]:
            return "--disable-frontend-multiprocessing"
        return "--pipeline-parallel-size" if self.pipeline_parallel > 1 else None

    @property
    def prefix_caching(self) -> str | None:
        is_on = self.options["--enable-prefix-caching"] and not self._is_multimodal
        return "--enable-prefix-caching" if is_on else None

    @property
    def chunked_prefill(self) -> str | None:
        """What turns it on, as `create_engine_config` decides.

        With no model to look at, it is taken to be a text model with no sliding window.
        """
        options = self.options
        if (asked := options["--enable-chunked-prefill"]) is not None:
            return "--enable-chunked-prefill" if asked else None
        if not self.has_v063_engine:
            raise Unknowable("this release's engine decides on chunked prefill as it starts")
        rivals = ("--speculative-model", "--enable-lora", "--enable-prompt-adapter")
        if self._long_context is None or any(options[flag] for flag in rivals):
            return None
        if options["--device"] not in (None, "auto", "cuda") or self.window <= self._long_context:
            return None
        if self._is_multimodal or self._has_sliding_window:
            return None
        return f"--max-model-len (above {self._long_context:,} it turns chunked prefill on)"

    @property
    def window(self) -> int:
        return int(self.options["--max-model-len"] or self.model_window)

    @property
    def model_window(self) -> int:
        """The length that the engine derives from the config."""
        model = self.model
        if self.changes_config:
            raise Unknowable("the launch overrides the model's config")
        length = min(filter(None, map(model.size, _LENGTH_KEYS)), default=None)
        if length is None:
            raise Unknowable("config.json gives no length")
        keys = ("rope_scaling", "rope_parameters") if model.is_qwen3_5 else ("rope_scaling",)
        rope = self.options["--rope-scaling"] or model.setting(*keys) or {"type": "default"}
        try:
            kind = rope.get("type") or rope.get("rope_type") or "default"
            if kind in _UNSCALED_ROPE:
                return length
            base = rope["original_max_position_embeddings"] if kind == "yarn" else length
            return int(float(base) * float(rope["factor"]))
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            raise Unknowable("the rope scaling lacks its factor or its original length") from None

    @cached_property
    def _long_context(self) -> int | None:
        syntax = self.vllm.syntax(abilities.ENGINE_FLAGS)
        if not Pattern("self.enable_chunked_prefill = True").find(syntax):
            return None
        for found in Pattern("max_model_len > ...").find(syntax):
            match found.node:
                case ast.Compare(comparators=[ast.Constant(int(length))]):
                    return length
        raise Unknowable("the tree turns chunked prefill on by a rule of its own")

    @property
    def _has_sliding_window(self) -> bool:
        model = self.given_model
        if model is None or self.options["--disable-sliding-window"]:
            return False
        is_used = model.setting("use_sliding_window") is not False
        return is_used and model.setting("sliding_window") is not None

    @cached_property
    def _is_multimodal(self) -> bool:
        """The tree's class decides, since a text model may serve a multimodal config."""
        registered = abilities.registered_models(self.vllm) if self.given_model else {}
        with contextlib.suppress(Missing, Unknowable):
            if self.runs_our_model:
                return False
            for entry in filter(None, map(registered.get, self.model.architectures)):
                found = self.vllm.modules.definition(entry.full_module, entry.name)
                return "SupportsMultiModal" in map(ast.unparse, getattr(found, "bases", ()))
        return False
