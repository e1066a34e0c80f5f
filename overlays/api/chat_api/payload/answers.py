"""Rewrite the vendor's answers, whose content is the model's raw text, into OpenAI's parts."""

from __future__ import annotations

import json
import uuid
from collections import defaultdict
from collections.abc import AsyncIterator
from typing import Any, Callable

from .usage import TokenCounter

Json = dict[str, Any]

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Rewriter:
    """For one request. Each of its choices gets a parser of its own."""

    def __init__(
        self,
        new_parser: Callable[[], Any],
        usage: TokenCounter,
        *,
        parallel: bool,
        shows_reasoning: bool = True,
        echo: str = "",
    ) -> None:
        """`echo` opens each choice's content. The model didn't write it, so it isn't parsed."""
        self._parsers: dict[int, Any] = defaultdict(new_parser)
        self._usage = usage
        self._parallel = parallel
        self._shows_reasoning = shows_reasoning
        self._echo = echo
        self._reasoned: set[int] = set()

    def whole(self, body: Json) -> Json:
        body["choices"].sort(key=lambda choice: choice["index"])
        for choice in body["choices"]:
            message = choice["message"]
            text = message["content"] or ""
            message.update({"content": None, **self._parse(choice, text, streamed=False)})
        return {**body, "usage": self._usage.final(body["usage"], self._reasoned)}

    async def stream(
        self, events: AsyncIterator[str], so_far: Callable[[], Json | None] | None = None
    ) -> AsyncIterator[str]:
        """With `so_far`, each chunk gets what it returns as its usage, and a total follows."""
        last: Json = {}
        async for event in events:
            if not event.startswith("data: {"):
                if so_far and "choices" in last and event.startswith("data: [DONE]"):
                    total = self._usage.final({}, self._reasoned)
                    yield event_of({**last, "choices": [], "usage": total})
                yield event
                continue
            last = chunk = json.loads(event.removeprefix("data: "))
            if "choices" not in chunk:
                yield event
            elif not chunk["choices"] and chunk.get("usage"):
                yield event_of(
                    {**chunk, "usage": self._usage.final(chunk["usage"], self._reasoned)}
                )
            elif choices := list(filter(self._rewrite_delta, chunk["choices"])):
                usage = {"usage": so_far()} if so_far else {}
                yield event_of({**chunk, "choices": choices, **usage})

    def _rewrite_delta(self, choice: Json) -> bool:
        """Returns whether the choice still has anything to say."""
        delta = choice["delta"]
        delta.update(self._parse(choice, delta.pop("content", None) or "", streamed=True))
        logprobs = choice.get("logprobs") or {}
        extras = logprobs.get("content") or choice.get("token_ids")
        return bool(delta or choice.get("finish_reason") or extras)

    def _parse(self, choice: Json, text: str, *, streamed: bool) -> Json:
        echo = "" if choice["index"] in self._parsers else self._echo
        parser = self._parsers[choice["index"]]
        theirs = choice["delta" if streamed else "message"]
        if theirs.get("reasoning_content") or theirs.get("reasoning"):
            parser.end_reasoning()
            self._reasoned.add(choice["index"])
        if theirs.get("tool_calls") and not self._parallel:  # From the tree's own parser.
            numbered = enumerate(theirs["tool_calls"])
            theirs["tool_calls"] = [call for n, call in numbered if call.get("index", n) == 0]
        if choice.get("finish_reason"):
            ending = choice["finish_reason"], text, choice.get("stop_reason")
            found, choice["finish_reason"] = parser.finish(*ending)
        else:
            found = parser.feed(text)

        parts: Json = {}
        if found.reasoning:
            self._reasoned.add(choice["index"])
        if found.reasoning and self._shows_reasoning:
            # Older clients read the first name, and newer ones the second.
            parts["reasoning_content"] = parts["reasoning"] = found.reasoning
        if echo or found.content:
            parts["content"] = echo + found.content
        if calls := [call for call in found.calls if self._parallel or call.index == 0]:
            parts["tool_calls"] = [_call(call, streamed) for call in calls]
        return parts


def _call(call: Any, streamed: bool) -> Json:
    piece: Json = {"index": call.index} if streamed else {}
    if call.name is None:
        return {**piece, "function": {"arguments": call.arguments}}
    function = {"name": call.name, "arguments": call.arguments}
    return {**piece, "id": f"call_{uuid.uuid4().hex}", "type": "function", "function": function}


def event_of(chunk: Json) -> str:
    return f"data: {_encode(chunk)}\n\n"
