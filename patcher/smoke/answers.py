"""Put a response together as a client would. A whole one is read as a stream of one chunk."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec

from patcher.client import wire
from patcher.client.faults import Fault
from patcher.client.http import CHAT, Request, Response
from patcher.client.wire import Json
from patcher.smoke.events import read_events
from patcher.speculation.agreement import Generation


@dataclass
class Call:
    id: str
    name: str
    arguments: str = ""


@dataclass
class Choice:
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    tokens: list[wire.TokenLogprob] = field(default_factory=list)  # Only from a chat.
    finish: str | None = None

    def __str__(self) -> str:
        parts = {
            "content": self.content,
            "calls": [f"{call.name}({call.arguments})" for call in self.calls] or None,
            "finish_reason": self.finish,
            "reasoning": self.reasoning or None,
        }
        return json.dumps({k: v for k, v in parts.items() if v is not None}, ensure_ascii=False)


@dataclass(frozen=True)
class Answer:
    request: Request
    choices: list[Choice]
    usage: wire.Usage | None
    turn: Sequence[Json] = ()  # In another API than the chat's: what goes back as history.

    @property
    def prompt_tokens(self) -> int:
        return self.usage.prompt_tokens if self.usage else 0

    @property
    def generation(self) -> Generation:
        choice = self.choices[0]
        calls = "".join(call.name + call.arguments for call in choice.calls)
        return Generation(choice.reasoning + choice.content + calls, choice.tokens)

    def calls_to_answer(self) -> list[Call]:
        if not self.choices[0].calls:
            raise Fault("a call for `tool_result` to answer", str(self.choices[0]))
        return self.choices[0].calls

    def history(self) -> list[Json]:
        """The conversation so far. A client that streamed sends each call's index back."""
        choice, is_streamed = self.choices[0], self.request.fields.get("stream")
        message: Json = {"role": "assistant", "content": choice.content or None}
        if choice.calls:
            message["tool_calls"] = [
                {
                    **({"index": index} if is_streamed else {}),
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for index, call in enumerate(choice.calls)
            ]
        return [*self.request.fields["messages"], message]


def read_answer(request: Request, response: Response) -> Answer:
    is_streamed = bool(request.fields.get("stream"))
    part, kind = "text", "text_completion"
    if request.path == CHAT:
        part = "delta" if is_streamed else "message"
        kind = "chat.completion.chunk" if is_streamed else "chat.completion"

    choices: dict[int, Choice] = {}
    first = last = None
    for data in read_events(response) if is_streamed else [response.data]:
        last = wire.decode(data, wire.Completion, "a chunk" if is_streamed else "a response")
        first = first or last
        try:
            _require(last.object == kind, f"`object` to be {kind}")
            _require(last.id == first.id, f"the id {first.id} in every chunk")
            for piece in last.choices:
                _add(choices, piece, part)
        except Fault as fault:
            raise Fault(fault.expected, data.decode(errors="replace")) from None

    wanted = request.fields.get("n") or 1
    if len(choices) != wanted or max(choices) >= wanted:
        raise Fault(f"{wanted} choice(s), numbered from 0", f"the indexes {sorted(choices)}")
    for choice in choices.values():
        if choice.finish is None:
            raise Fault("a `finish_reason` for each choice", str(choice))
    answer = Answer(request, [choices[n] for n in sorted(choices)], last.usage if last else None)
    fields = request.fields
    check_usage(answer, fields.get("max_completion_tokens", fields.get("max_tokens")))
    return answer


def _require(holds: object, rule: str) -> None:
    if not holds:
        raise Fault(rule, "")  # `read_answer` adds the chunk that breaks the rule.


def _add(choices: dict[int, Choice], piece: wire.Choice, part: str) -> None:
    _require(getattr(piece, part) is not None, f"`{part}` in each choice")
    message = wire.Message("assistant", piece.text) if part == "text" else getattr(piece, part)
    _require(piece.index in choices or message.role, "a choice to begin with the role `assistant`")
    choice = choices.setdefault(piece.index, Choice())
    reasoning = message.reasoning_content or message.reasoning or ""
    says_more = message.content or reasoning or message.tool_calls or piece.finish_reason
    _require(not (choice.finish and says_more), "nothing after a choice's `finish_reason`")
    choice.content += message.content or ""
    choice.reasoning += reasoning
    choice.finish = choice.finish or piece.finish_reason
    for call in message.tool_calls or ():
        _add_call(choice.calls, call, call.index if part == "delta" else len(choice.calls))
    if logprobs := piece.logprobs:
        choice.tokens += logprobs.content or ()
        choice.logprobs += [token.logprob for token in logprobs.content or ()]
        choice.logprobs += [value for value in logprobs.token_logprobs or () if value is not None]


def _add_call(calls: list[Call], piece: wire.ToolCall, index: int | None) -> None:
    if index is None or index > len(calls):
        raise Fault("an `index` in each piece of a call, counting up from 0", "")
    function = piece.function or wire.Function()
    if index == len(calls):
        if not (piece.id and piece.type and function.name):
            raise Fault("a call to begin with its `id`, `type` and `name`", "")
        _require(all(call.id != piece.id for call in calls), "a new `id` for each call")
        calls.append(Call(piece.id, function.name))
    else:
        _require(not piece.id or piece.id == calls[index].id, "a call to keep its `id`")
        calls[index].name += function.name or ""  # As the openai client does with a repeated name.
    calls[index].arguments += function.arguments or ""


def check_usage(answer: Answer, limit: object) -> None:
    fields, usage = answer.request.fields, answer.usage
    if usage is None:
        if not fields.get("stream"):
            raise Fault("`usage` in the response", "none")
        options = fields.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            raise Fault("`usage` in the last chunk", "none")
        return
    prompt, completion = usage.prompt_tokens, usage.completion_tokens
    rules = {
        "total_tokens to be the sum of the other two": usage.total_tokens == prompt + completion,
        "prompt_tokens and completion_tokens above 0": prompt and completion,
        "cached_tokens within prompt_tokens": usage.cached_tokens <= prompt,
        "reasoning_tokens within completion_tokens": usage.reasoning_tokens <= completion,
    }
    if isinstance(limit, int):
        limit *= len(answer.choices)
        rules[f"at most {limit} completion_tokens"] = completion <= limit
    for rule, holds in rules.items():
        if not holds:
            raise Fault(rule, msgspec.json.encode(usage).decode())
