"""Decide for one chat which parts we parse, and keep the release from parsing those too."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import AsyncIterator
from typing import Any, Callable

from vllm._overlays.qwen3_output import Parser, starts_thinking

from ..events import wants_events
from ..request_fields import GUIDED_FIELDS, has_response_format
from ..response_reader import ResponseReader
from ..settings import Settings
from ..usage import TokenCounter
from .per_choice import response_per_choice, stream_per_choice

_GUIDED_FIELDS = (*GUIDED_FIELDS, "structural_tag", "structured_outputs")
_TAIL = 1024  # Tokens at the end of a prompt, in which to look for the last turn.


class ChatContext:
    """`call` holds the arguments for one of the handler's two generators."""

    def __init__(self, settings: Settings, call: inspect.BoundArguments) -> None:
        self._call = call
        self._handler, self._request = call.args[0], call.arguments["request"]
        request = self._request
        is_optional = request.tool_choice in ("auto", "none", None)
        # A required or named call follows vLLM's grammar, in vLLM's format, so vLLM parses it.
        is_auto = settings.parses_calls and request.tool_choice in ("auto", None)
        listed = [tool.model_dump() for tool in request.tools or ()]
        self._tools = [*listed, *getattr(request, "_unlisted_tools", ())] if is_auto else []
        self._vllm_parses_calls = request.tools and not (settings.parses_calls and is_optional)
        # Before 0.9, a grammar holds from the first token, and leaves no room for reasoning.
        is_unguided = is_optional and not _is_guided(request)
        may_think = is_unguided or settings.grammar_waits_for_reasoning
        self._parses_reasoning = settings.parses_reasoning and may_think
        self._vllm_splits_reasoning = self._parses_reasoning and not is_optional
        self._thinking: bool | None = None
        self._has_prompt = False
        self.is_per_choice = settings.enabled and self._vllm_parses_calls and (request.n or 1) > 1

        self.reads_response = bool(self._tools or self._parses_reasoning or wants_events())
        is_set = "parallel_tool_calls" in request.model_fields_set  # Once false by default.
        self.reader = ResponseReader(
            lambda: Parser(self._thinking if self._parses_reasoning else False, self._tools),
            TokenCounter(call.arguments["tokenizer"]),
            parallel_tool_calls=not is_set or request.parallel_tool_calls is not False,
            include_reasoning=getattr(request, "include_reasoning", True),
        )

    def run(self, generate: Callable[..., Any]) -> Any:
        arguments = self._call.arguments
        if self.reads_response:
            results = self._reading_prompt(arguments["result_generator"])
            arguments["result_generator"] = self.reader.counter.watch(results)
        if self._tools:
            arguments["request"] = self._request.model_copy(update={"tool_choice": "none"})
        if self._parses_reasoning and not self._vllm_splits_reasoning:
            self._disable_vllm_reasoning_parser()
        if self._vllm_splits_reasoning and self._request.stream:
            self._tag_streamed_text()
        if not self.is_per_choice:
            return self._generate(generate, {}, arguments["result_generator"])
        per_choice = stream_per_choice if self._request.stream else response_per_choice
        one = functools.partial(self._generate, generate, {"n": 1})
        return per_choice(one, arguments["result_generator"], self._request.n)

    def _generate(
        self, generate: Callable[..., Any], changes: dict[str, Any], results: AsyncIterator[Any]
    ) -> Any:
        request = self._call.arguments["request"].model_copy(update=changes)
        if self._vllm_splits_reasoning and not request.stream:
            results = self._tag_outputs(results, request)
        call = self._call.signature.bind(*self._call.args, **self._call.kwargs)
        call.arguments.update(request=request, result_generator=results)
        return generate(*call.args, **call.kwargs)

    async def _reading_prompt(self, results: AsyncIterator[Any]) -> AsyncIterator[Any]:
        async for result in results:
            if result.prompt_token_ids and not self._has_prompt:
                tail = list(result.prompt_token_ids[-_TAIL:])
                text = self._call.arguments["tokenizer"].decode(tail, skip_special_tokens=False)
                self._thinking, self._has_prompt = starts_thinking(text), True
            yield result

    async def _tag_outputs(self, results: AsyncIterator[Any], request: Any) -> AsyncIterator[Any]:
        async for result in results:
            for output in result.outputs if self._thinking else ():
                if output.finish_reason == "length" and "</think>" not in output.text:
                    request.tool_choice = "none"  # vLLM would take the reasoning for the call.
                else:
                    output.text = _tagged(output.text)
            yield result

    def _tag_streamed_text(self) -> None:
        """Up to 0.11.0, vLLM finds a required call by splitting the text so far at `</think>`."""
        base: Any = getattr(self._handler, "reasoning_parser", None)
        if not hasattr(base, "extract_reasoning_content"):
            return

        def split(parser: Any, text: str, request: Any) -> Any:
            text = _tagged(text) if self._thinking else text
            return base.extract_reasoning_content(parser, text, request)

        methods = {"extract_reasoning_content": split}
        self._copy_handler().reasoning_parser = type(base.__name__, (base,), methods)

    def _copy_handler(self) -> Any:
        """Give this call its own copy of the handler, which other requests are using."""
        arguments, handler = self._call.arguments, copy.copy(self._handler)
        arguments[next(iter(arguments))] = handler
        return handler

    def _disable_vllm_reasoning_parser(self) -> None:
        arguments, handler = self._call.arguments, self._copy_handler()
        handler.reasoning_parser = handler.reasoning_parser_cls = None
        if "reasoning_parser" in arguments:
            arguments["reasoning_parser"] = None

        # The newest releases have one parser class for both reasoning and calls.
        both = getattr(handler, "parser_cls", None)
        if both and self._vllm_parses_calls:
            handler.parser_cls = type(both.__name__, (both,), {"reasoning_parser_cls": None})
        else:
            handler.parser_cls = None
        if arguments.get("parser") is not None:
            tokenizer, tools = arguments["tokenizer"], self._request.tools
            arguments["parser"] = handler.parser_cls and handler.parser_cls(tokenizer, tools)


def _tagged(text: str) -> str:
    """Up to 0.16, vLLM's reasoning parser needs the `<think>` that only the prompt has."""
    return "<think>" + text.removeprefix("<think>")


def _is_guided(request: Any) -> bool:
    return has_response_format(request) or any(getattr(request, n, None) for n in _GUIDED_FIELDS)
