"""The chat layer's settings, read from the server's flags."""

from __future__ import annotations

import argparse
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from transformers.utils.hub import cached_file
from vllm.sampling_params import SamplingParams

from . import parser_names

_FILE = "generation_config.json"
_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "max_new_tokens"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)


@dataclass(frozen=True)
class Settings:
    enabled: bool = False  # Whether any flag of ours is given. If none is, answers stay the tree's.
    parses_calls: bool = False
    parses_reasoning: bool = False
    separates_reasoning: bool = False  # By our parser, or by one of the tree's.
    grammar_waits_for_reasoning: bool = False  # vLLM's does, if its engine has a reasoning parser.
    template_kwargs: dict[str, Any] = field(default_factory=dict)
    sampling: dict[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None  # For chats that set none.
    mapped_efforts: tuple[str, ...] = ()  # The levels in a release's --reasoning-effort-map.

    def apply_sampling_defaults(self, request: Any) -> None:
        for name, value in self.sampling.items():
            if name not in request.model_fields_set or getattr(request, name) is None:
                setattr(request, name, value)


def read_settings(args: argparse.Namespace) -> Settings:
    ours = {name: value for name, value in vars(args).items() if name.startswith("overlay_")}
    is_ours = args.enable_auto_tool_choice and parser_names.tool_parsers.get(args.tool_call_parser)
    parses_calls = bool(is_ours and is_ours())
    config = getattr(args, "structured_outputs_config", None)  # Later releases keep the flag here.
    name = getattr(args, "reasoning_parser", None) or getattr(config, "reasoning_parser", None)
    is_our_name = name in parser_names.reasoning_parsers
    parses_reasoning = is_our_name or bool(ours.get("overlay_reasoning_parser"))
    enabled = parses_calls or parses_reasoning or any(value is not None for value in ours.values())
    sampling = _sampling(args) if enabled else {}
    max_tokens = sampling.pop("max_tokens", None)
    return Settings(
        enabled,
        parses_calls,
        parses_reasoning,
        parses_reasoning or bool(name),
        # 0.7 and 0.8 also need --enable-reasoning, which 0.9 leaves at None.
        bool(name) and getattr(args, "enable_reasoning", None) is not False,
        _object(ours.get("overlay_template_kwargs"), "--default-chat-template-kwargs"),
        sampling,
        max_tokens,
        tuple(getattr(args, "reasoning_effort_map", None) or ()),
    )


def _sampling(args: argparse.Namespace) -> dict[str, Any]:
    override = getattr(args, "overlay_generation_override", None)
    override = _object(override, "--override-generation-config")
    if unknown := sorted(set(override) - set(_SAMPLING)):
        raise ValueError(f"--override-generation-config has {unknown}; it takes {_SAMPLING}.")
    given = {**_generation_config(args), **override}
    values = {name: given[name] for name in _SAMPLING if given.get(name) is not None}
    if "max_new_tokens" in values:
        values["max_tokens"] = values.pop("max_new_tokens")
    if values.get("top_k") == 0:  # How transformers says "off".
        values["top_k"] = -1
    try:
        SamplingParams(**values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"The sampling defaults {values} are not valid: {error}") from None
    return values


def _generation_config(args: argparse.Namespace) -> dict[str, Any]:
    # A tree that has its own --generation-config reads the file itself.
    source = getattr(args, "overlay_generation_config", "vllm") or "auto"
    if source == "vllm":
        return {}
    try:
        if source == "auto":
            file = cached_file(args.model, _FILE, revision=args.revision)
        else:
            file = source if Path(source).is_file() else cached_file(source, _FILE)
    except OSError:
        if source == "auto":
            return {}
        raise
    try:
        return _object(json.loads(Path(file).read_bytes()), file) if file else {}
    except json.JSONDecodeError as error:
        raise ValueError(f"{file} is not JSON: {error}") from None


def _object(value: Any, source: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise ValueError(f"{source} must be a JSON object, but is {json.dumps(value)}.")
    return value or {}
