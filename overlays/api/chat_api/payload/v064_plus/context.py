"""Which part of one answer we parse, and how the release is kept from parsing that part too."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import AsyncIterator
from typing import Any, Callable

from vllm._overlays.qwen3_output import Parser, starts_thinking

from ..answers import Rewriter
from ..settings import Settings
from ..usage import TokenCounter
from .per_choice import response_per_choice, stream_per_choice

_GUIDED_FIELDS = (
    *("guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("structural_tag", "structured_outputs"),
)
_TAIL = 1024  # Tokens at the end of a prompt, in which to look for the last turn.


class ChatContext:
    """`call` holds the arguments for one of the handler's two generators."""

    def __init__(self, settings: Settings, call: inspect.BoundArguments) -> None:
        self._call = call
        self._handler, self._request = call.args[0], call.arguments["request"]
        request = self._request
        is_free = request.tool_choice in ("auto", "none", None)
        # A call that must come is held to their grammar, in their format, so they parse it.
        is_auto = settings.parses_calls and request.tool_choice in ("auto", None)
        self._tools = [tool.model_dump() for tool in request.tools or ()] if is_auto else []
        self._calls_are_theirs = request.tools and not (settings.parses_calls and is_free)
        # Before 0.9, a grammar holds from the first token, and leaves no room for reasoning.
        waits = settings.engine_knows_reasoning
        self._reasons = settings.parses_reasoning and (waits or (is_free and not _is_held(request)))
        self._they_split = self._reasons and not is_free
        self._thinking: bool | None = None
        self._has_prompt = False
        self._is_apart = settings.enabled and self._calls_are_theirs and (request.n or 1) > 1

        self.is_ours = bool(self._tools or self._reasons)
        self._tokens = TokenCounter(call.arguments["tokenizer"])
        is_set = "parallel_tool_calls" in request.model_fields_set  # Its default was once false.
        self.rewriter = Rewriter(
            lambda: Parser(self._thinking if self._reasons else False, self._tools),
            self._tokens,
            parallel=not is_set or request.parallel_tool_calls is not False,
            shows_reasoning=getattr(request, "include_reasoning", True),
        )

    def run(self, generate: Callable[..., Any]) -> Any:
        arguments = self._call.arguments
        if self.is_ours:
            results = self._reading_prompt(arguments["result_generator"])
            arguments["result_generator"] = self._tokens.counting(results)
        if self._tools:
            arguments["request"] = self._request.model_copy(update={"tool_choice": "none"})
        if self._reasons and not self._they_split:
            self._switch_off_their_reasoning()
        if self._they_split and self._request.stream:
            self._show_them_the_tag()
        if not self._is_apart:
            return self._answer(generate, {}, arguments["result_generator"])
        apart = stream_per_choice if self._request.stream else response_per_choice
        one = functools.partial(self._answer, generate, {"n": 1})
        return apart(one, arguments["result_generator"], self._request.n)

    def _answer(
        self, generate: Callable[..., Any], changes: dict[str, Any], results: AsyncIterator[Any]
    ) -> Any:
        request = self._call.arguments["request"].model_copy(update=changes)
        if self._they_split and not request.stream:
            results = self._ready_for_their_split(results, request)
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

    async def _ready_for_their_split(
        self, results: AsyncIterator[Any], request: Any
    ) -> AsyncIterator[Any]:
        async for result in results:
            for output in result.outputs if self._thinking else ():
                if output.finish_reason == "length" and "</think>" not in output.text:
                    request.tool_choice = "none"  # They would take the reasoning for the call.
                else:
                    output.text = _tagged(output.text)
            yield result

    def _show_them_the_tag(self) -> None:
        """Up to 0.11.0, they seek a streamed call that is required by splitting the text so far."""
        theirs: Any = getattr(self._handler, "reasoning_parser", None)
        if not hasattr(theirs, "extract_reasoning_content"):
            return

        def split(parser: Any, text: str, request: Any) -> Any:
            text = _tagged(text) if self._thinking else text
            return theirs.extract_reasoning_content(parser, text, request)

        methods = {"extract_reasoning_content": split}
        self._own_handler().reasoning_parser = type(theirs.__name__, (theirs,), methods)

    def _own_handler(self) -> Any:
        """A copy for this answer, since other requests are using the handler."""
        arguments, handler = self._call.arguments, copy.copy(self._handler)
        arguments[next(iter(arguments))] = handler
        return handler

    def _switch_off_their_reasoning(self) -> None:
        arguments, handler = self._call.arguments, self._own_handler()
        handler.reasoning_parser = handler.reasoning_parser_cls = None
        if "reasoning_parser" in arguments:
            arguments["reasoning_parser"] = None

        # The newest have one parser for both jobs.
        both = getattr(handler, "parser_cls", None)
        if both and self._calls_are_theirs:
            handler.parser_cls = type(both.__name__, (both,), {"reasoning_parser_cls": None})
        else:
            handler.parser_cls = None
        if arguments.get("parser") is not None:
            tokenizer, tools = arguments["tokenizer"], self._request.tools
            arguments["parser"] = handler.parser_cls and handler.parser_cls(tokenizer, tools)


def _tagged(text: str) -> str:
    """Up to 0.16, their parser needs to see the tag that the prompt has."""
    return "<think>" + text.removeprefix("<think>")


def _is_held(request: Any) -> bool:
    has_format = request.response_format and request.response_format.type != "text"
    return bool(has_format or any(getattr(request, name, None) for name in _GUIDED_FIELDS))
