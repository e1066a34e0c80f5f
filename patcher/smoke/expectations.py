"""Hold a response against a step's `expect`."""

import json
import re
from typing import Any

import msgspec

from patcher.client.faults import Fault
from patcher.client.http import Response
from patcher.client.wire import Json
from patcher.smoke.answers import Answer, Choice
from patcher.smoke.prose import find_flaw
from patcher.smoke.suite import Expect, ExpectedCall, listed

_ROUNDING = 0.05  # Half precision moves a log-probability by about this much.


def judge_status(expect: Expect, response: Response) -> None:
    if expect.status == "4xx":
        # 401, 403 and 429 turn a request away without having read it.
        if not 400 <= response.status < 500 or response.status in (401, 403, 429):
            raise Fault("a 4xx that refuses the request", str(response))
        if not response.data.strip():
            raise Fault("a refusal that says why", str(response))
    elif response.status != expect.status:
        raise Fault(f"HTTP {expect.status}", str(response))


def judge_text(expect: Expect, text: str, came: str) -> None:
    for wanted in listed(expect.contains):
        if wanted.casefold() not in text.casefold():
            raise Fault(f"text with {_json(wanted)}", came)
    for unwanted in listed(expect.lacks):
        if unwanted.casefold() in text.casefold():
            raise Fault(f"text without {_json(unwanted)}", came)
    if expect.matches and not re.search(expect.matches, text):
        raise Fault(f"text that matches {expect.matches}", came)


def judge_prose(answer: Answer) -> None:
    for choice in answer.choices:
        is_cut = choice.finish == "length"
        if not (choice.content.strip() or choice.calls or (is_cut and choice.reasoning.strip())):
            raise Fault("an answer", f"empty text: {choice}")
        for text in (choice.content, choice.reasoning):
            # max_tokens may fall between the tokens of one character.
            whole = text.removesuffix("\ufffd") if is_cut else text
            if flaw := find_flaw(whole, answer.request.text or ""):
                raise Fault("sound text", f"{flaw}: {_json(text)}")


def judge_answer(expect: Expect, answer: Answer, before: Answer | None) -> None:
    for choice in answer.choices:
        _judge_choice(expect, choice)
    _judge_usage(expect, answer)
    if before is None:
        return
    comparisons = {
        "text": (expect.same_text, _text(before), _text(answer)),
        "usage": (expect.same_usage, _counts(before), _counts(answer)),
    }
    for what, (same, earlier, now) in comparisons.items():
        if same is not None and same != (earlier == now):
            relation = f"the same {what} as" if same else f"other {what} than"
            raise Fault(f"{relation} the step before: {earlier}", now)
    if expect.same_logprobs is not None:
        _judge_logprobs(expect.same_logprobs, before, answer)


def _judge_logprobs(same: bool, before: Answer, answer: Answer) -> None:
    earlier, now = (
        [p for choice in it.choices for p in choice.logprobs] for it in (before, answer)
    )
    if not (earlier and now):
        raise Fault("logprobs in this step and the one before", _text(answer))
    gaps = (abs(old - new) for old, new in zip(earlier, now, strict=False))
    is_close = len(earlier) == len(now) and max(gaps) <= _ROUNDING
    if same != (is_close and _text(before) == _text(answer)):
        relation = "the same text and logprobs as" if same else "other text or logprobs than"
        came = f"{_text(answer)} {now}"
        raise Fault(f"{relation} the step before: {_text(before)} {earlier}", came)


def _judge_choice(expect: Expect, choice: Choice) -> None:
    came = str(choice)
    if expect.reasoning is not None and expect.reasoning != bool(choice.reasoning.strip()):
        raise Fault("reasoning in its own field" if expect.reasoning else "no reasoning", came)
    if expect.calls is not None:
        _judge_calls(expect.calls, choice)
    judge_text(expect, choice.content, came)
    if expect.json is not None and not _is_object_with(choice.content, expect.json):
        raise Fault(f"a JSON object{_having(expect.json)}", came)
    if expect.finish and choice.finish != expect.finish:
        raise Fault(f"the finish_reason {expect.finish}", came)
    if expect.logprobs is not None and expect.logprobs != bool(choice.logprobs):
        raise Fault("logprobs" if expect.logprobs else "no logprobs", came)
    if max(choice.logprobs, default=0) > 1e-3:
        raise Fault("logprobs of at most 0", _json(choice.logprobs))


def _judge_calls(wanted: tuple[ExpectedCall, ...], choice: Choice) -> None:
    if len(wanted) != len(choice.calls) or not all(
        call.name == one.name and _is_object_with(call.arguments, one.arguments)
        for call, one in zip(choice.calls, wanted, strict=True)
    ):
        calls = (f"a call of {one.name}{_having(one.arguments)}" for one in wanted)
        raise Fault(", then ".join(calls) or "no call", str(choice))


def _judge_usage(expect: Expect, answer: Answer) -> None:
    usage = answer.usage
    came = msgspec.json.encode(usage).decode() if usage else "no usage"
    if (tokens := expect.completion_tokens) and not (usage and usage.completion_tokens == tokens):
        raise Fault(f"{tokens} completion_tokens", came)
    for detail in expect.counted:
        if not getattr(usage, detail, 0):
            raise Fault(f"{detail} above 0", came)


def _is_object_with(text: str, members: Json) -> bool:
    try:
        value = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return False
    # Compared as JSON, since Python takes true for 1.
    return isinstance(value, dict) and all(
        key in value and _json(value[key]) == _json(member) for key, member in members.items()
    )


def _having(members: Json) -> str:
    return f" with {_json(members)}" if members else ""


def _text(answer: Answer) -> str:
    return _json([(choice.reasoning + choice.content).strip() for choice in answer.choices])


def _counts(answer: Answer) -> str:
    usage = answer.usage
    return f"{usage.prompt_tokens} + {usage.completion_tokens} tokens" if usage else "no usage"


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)
