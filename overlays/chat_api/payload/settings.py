"""What our flags ask for."""

from __future__ import annotations

import argparse
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers.utils.hub import cached_file
from vllm.entrypoints.openai.tool_parsers import ToolParserManager
from vllm.sampling_params import SamplingParams

_FILE = "generation_config.json"
_SAMPLING = (
    *("temperature", "top_p", "top_k", "min_p", "max_new_tokens"),
    *("repetition_penalty", "presence_penalty", "frequency_penalty"),
)


@dataclass(frozen=True)
class Settings:
    is_on: bool  # Whether any flag of ours is. If not, answers stay the vendor's.
    parses_calls: bool
    parses_reasoning: bool
    separates_reasoning: bool  # By our parser, or by one that the vendor has.
    template_kwargs: dict[str, Any]
    sampling: dict[str, Any]
    max_tokens: int | None  # For chats that set none.

    def fill_in(self, request: Any) -> None:
        for name, value in self.sampling.items():
            if name not in request.model_fields_set or getattr(request, name) is None:
                setattr(request, name, value)


def read_settings(args: argparse.Namespace) -> Settings:
    ours = {name: value for name, value in vars(args).items() if name.startswith("overlay_")}
    parser = args.enable_auto_tool_choice and ToolParserManager.get_tool_parser(
        args.tool_call_parser
    )
    parses_calls = getattr(parser, "is_qwen3_output", False)
    parses_reasoning = bool(ours.get("overlay_reasoning_parser"))
    is_on = parses_calls or any(value is not None for value in ours.values())
    # Where the tree has a --generation-config of its own, the defaults are its business.
    has_defaults = is_on and "overlay_generation_config" in ours
    sampling = _sampling(args) if has_defaults else {}
    max_tokens = sampling.pop("max_tokens", None)
    return Settings(
        is_on,
        parses_calls,
        parses_reasoning,
        parses_reasoning or bool(getattr(args, "reasoning_parser", None)),
        _object(ours.get("overlay_template_kwargs"), "--default-chat-template-kwargs"),
        sampling,
        max_tokens,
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
    source = args.overlay_generation_config or "auto"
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
