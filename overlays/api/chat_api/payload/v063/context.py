"""Decide for one chat request which grammar constrains it, and how its output is parsed."""

from __future__ import annotations

from typing import Any

from vllm._overlays.grammar import ToolCalls
from vllm._overlays.qwen3_output import Parser, starts_thinking
from vllm._overlays.steering import OutputConstraints, format_grammar
from vllm.entrypoints.openai import protocol

from ..events import wants_events
from ..request_fields import GUIDED_FIELDS, has_response_format
from ..settings import Settings
from .reasoning import ReasoningParams


class ChatContext:
    """Making one compiles grammars, which may be slow, and raises ValueError for a bad request."""

    def __init__(self, request: Any, settings: Settings, tokenizer: Any) -> None:
        self._settings, self.tokenizer = settings, tokenizer
        self.reads_response = settings.enabled or wants_events()  # Otherwise it goes out untouched.
        self._budget = request._new_fields.budget
        self._thinking: bool | None = False
        self.tools = request.offered_tools() if settings.parses_calls else []
        self._limits_tools = bool(self.tools) and len(self.tools) < len(request.tools)
        self.is_parallel = request.parallel_tool_calls is not False and not request.named_tool
        if not settings.parses_calls:
            _refuse_what_needs_our_parser(request)
        # vLLM's guided decoding holds from the first token, and so leaves no room for reasoning.
        self._is_vllm_guided = any(getattr(request, name) for name in GUIDED_FIELDS) or bool(
            request.named_tool and not self.tools
        )
        self._owns_format = settings.enabled and not self._is_vllm_guided
        self._grammars = self._choose_grammars(request) if self._owns_format else ()
        if self._is_vllm_guided and settings.enabled and self._choose_grammars(request):
            raise ValueError("The vendor's grammars can't be combined with a format or a tool's.")
        if request.use_beam_search and (settings.enabled or self._budget is not None):
            raise ValueError("Beam search doesn't work with the Qwen3 parsers or a budget.")
        for grammar in self._grammars:
            grammar.check()

    def __deepcopy__(self, memo: Any) -> ChatContext:
        return self  # A handler that copies its request must not copy the tokenizer.

    def read_prompt(self, prompt: str) -> None:
        self._thinking = False if self._is_vllm_guided else starts_thinking(prompt)

    def request_for_vllm(self, request: Any) -> Any:
        """The request as the tree's handler should see it once the prompt is made."""
        changes: dict[str, Any] = {"continue_final_message": False}  # Or 0.6.3 echoes the message.
        if self.tools:
            changes["tool_choice"] = "none"
        if self._owns_format:
            changes["response_format"] = None
        if self.reads_response:
            changes.update(stream_options=None, echo=False)
        return request.model_copy(update=changes)

    def constrain(self, params: Any) -> None:
        # Reasoning that nobody takes out of the content would break the content's format.
        may_think = self._settings.separates_reasoning or not self._grammars
        thinking = self._thinking if may_think else False
        if self._grammars or (self._budget is not None and thinking is not False):
            needs_answer = self._limits_tools
            OutputConstraints(self._grammars, thinking, self._budget, needs_answer).add_to(params)
        if self._settings.separates_reasoning and thinking is not False:
            ReasoningParams(thinking, may_call=bool(self.tools)).add_to(params)

    def new_parser(self) -> Any:
        return Parser(self._thinking if self._settings.parses_reasoning else False, self.tools)

    def _choose_grammars(self, request: Any) -> tuple[Any, ...]:
        def calls(required: bool) -> Any:
            return ToolCalls(self.tools, required, self.is_parallel)

        if self.tools and request.tool_choice != "auto":
            return (calls(required=True),)
        if has_response_format(request):
            answer = format_grammar(request.response_format)
            return (answer, calls(required=True)) if self.tools else (answer,)
        if self._limits_tools or any(tool["function"]["strict"] for tool in self.tools):
            return (calls(required=False),)
        return ()


def _refuse_what_needs_our_parser(request: Any) -> None:
    offered = request.offered_tools() if request.tool_choice == "auto" else []
    # A tree that takes `strict` by itself has decided what that means for its own parser.
    function = protocol.FunctionDefinition
    takes_strict = (
        "strict" in function.model_fields or function.model_config.get("extra") != "forbid"
    )
    features = {
        'tool_choice "required"': request.tool_choice == "required",
        "A strict tool": not takes_strict and any(tool["function"]["strict"] for tool in offered),
    }
    for feature in filter(features.get, features):
        raise ValueError(
            f"{feature} needs --enable-auto-tool-choice --tool-call-parser qwen3_xml, "
            "which is the parser of the overlay qwen3-tool-parser."
        )
