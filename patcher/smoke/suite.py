"""What a suite may say. docs/smoke.md explains each key."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import NODEFAULT, Meta

from patcher.client.wire import Json

Text = Annotated[str, Meta(min_length=1)]
Texts = Text | tuple[Text, ...]
Status = Annotated[int, Meta(ge=200, le=599)] | Literal["4xx"]
Feature = Literal[
    "thinking",
    "tools",
    "images",
    "engine",
    "early-server",
    "prefix-cache",
    "raising-template",
    "messages-api",
    "responses-api",
]

FILLER, NULL, WINDOW, WORD = "{{filler}}", "{{null}}", "{{window}}", "{{word}}"
_LOOK_BACK = {"same_text", "same_usage", "same_logprobs"}


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class ExpectedCall(_Table, frozen=True):
    name: Text
    arguments: Json = {}


class Expect(_Table, frozen=True):
    status: Status = 200
    contains: Texts = ()
    lacks: Texts = ()
    matches: Text | None = None
    json: Json | None = None
    calls: tuple[ExpectedCall, ...] | None = None
    reasoning: bool | None = None
    finish: Literal["stop", "length", "tool_calls"] | None = None
    logprobs: bool | None = None
    completion_tokens: Annotated[int, Meta(ge=1)] | None = None
    counted: tuple[Literal["cached_tokens", "reasoning_tokens"], ...] = ()
    same_text: bool | None = None  # As the step before.
    same_usage: bool | None = None
    same_logprobs: bool | None = None
    prose: bool = True

    def __post_init__(self) -> None:
        try:
            re.compile(self.matches or "")
        except (re.error, OverflowError) as error:
            raise ValueError(f"`matches` is not a regular expression: {error}") from None
        if self.status != 200 and not self.is_about_the_body:
            raise ValueError("beside a `status` other than 200, only the body can be judged")

    @property
    def is_about_the_body(self) -> bool:
        """Whether this expects only what any HTTP response has, and not a model's answer."""
        return changed(self) <= {"status", "contains", "lacks", "matches"}


class Step(_Table, frozen=True):
    ask: Text | None = None
    tool_result: Text | None = None
    prompt: str | tuple[int, ...] | None = None
    get: Annotated[str, Meta(pattern=r"^/[!-~]*\Z")] | None = None
    body: str | None = None
    follows: bool = False
    request: Json = {}
    without: tuple[str, ...] = ()
    each: tuple[Text, ...] = ()
    drop: Annotated[float, Meta(gt=0, le=3600)] | None = None
    say: str | None = None
    when: Text | None = None
    expect: Expect = Expect()

    def __post_init__(self) -> None:
        given = changed(self)
        kinds = given & {"ask", "tool_result", "prompt", "get", "body"}
        if len(kinds) > 1 or not (kinds or "messages" in self.request):
            raise ValueError(
                "a step needs one of `ask`, `tool_result`, `prompt`, `get`, `body`"
                " or `request.messages`"
            )
        _check_request(self.request)
        if kinds & {"get", "body"} and (idle := given - kinds - {"expect"}):
            raise ValueError(f"`{min(idle)}` has no effect beside `{min(kinds)}`")
        if self.get and not self.expect.is_about_the_body:
            raise ValueError("of a `get`, only the status and the body can be judged")
        if self.drop and (idle := given & {"expect", "each"}):
            raise ValueError(f"`{min(idle)}` has no effect beside `drop`")
        if self.each and not self.mentions(WORD):
            raise ValueError(f"`each` needs {WORD} in the step")
        if self.say is not None and not self.cue:
            raise ValueError("this step's `say` needs a `when`")

    @property
    def cue(self) -> str:
        """The text in the prompt that makes a rehearsal give this step's `say`."""
        text = self.ask or self.tool_result or (self.prompt if isinstance(self.prompt, str) else "")
        return self.when or max(text.split(FILLER), key=len).strip()

    @property
    def continues(self) -> bool:
        return self.follows or self.tool_result is not None

    def mentions(self, placeholder: str) -> int:
        return msgspec.json.encode(self).count(placeholder.encode())

    def variants(self) -> list["Step"]:
        """A copy of the step for each word of `each`, or else the step itself."""
        template = msgspec.to_builtins(self) | {"each": ()}
        return [msgspec.convert(fill(template, {WORD: word}), Step) for word in self.each] or [self]


class Check(_Table, frozen=True):
    name: Text
    steps: Annotated[tuple[Step, ...], Meta(min_length=1)] = msgspec.field(name="step")
    about: str = ""
    api: Literal["chat", "messages", "responses"] = "chat"
    needs: tuple[Feature, ...] = ()
    optional: tuple[Text, ...] = ()  # Paths and fields that a correct server may lack.
    limits: tuple[Text, ...] = ()  # Words in a refusal that show a limit set at launch.
    tools: tuple[str, ...] = ()
    request: Json = {}
    filler: Annotated[int, Meta(ge=1, le=10_000_000)] | None = None  # In tokens.

    def __post_init__(self) -> None:
        if "," in self.name or not self.name.isprintable():
            raise ValueError("`name` must be one line without commas, so that --only can take it")
        _check_request(self.request)
        if self.api != "chat" and any(step.prompt is not None for step in self.steps):
            raise ValueError(f"the API `{self.api}` takes no `prompt`")
        if bool(self.filler) != any(step.mentions(FILLER) for step in self.steps):
            raise ValueError(f"`filler` and {FILLER} in a step need each other")
        for before, step in zip((None, *self.steps), self.steps, strict=False):
            looks_back = step.continues or changed(step.expect) & _LOOK_BACK
            if looks_back and not (before and _gives_one_answer(before)):
                raise ValueError(
                    "`tool_result`, `follows`, `same_text`, `same_usage` and `same_logprobs`"
                    " need a step before them that gives one answer"
                )
            if step.continues and before and (before.prompt, step.prompt) != (None, None):
                raise ValueError("a conversation can't go on from or with a `prompt`")


class Tool(_Table, frozen=True):
    description: str
    parameters: Json

    def offered_as(self, name: str) -> Json:
        return {"type": "function", "function": {"name": name, **msgspec.structs.asdict(self)}}


class Suite(_Table, frozen=True):
    format: Literal[1]
    extends: Text | None = None
    strict: bool = False
    defaults: Json = {}
    hints: Json = {}
    tools: dict[str, Tool] = msgspec.field(name="tool", default_factory=dict)
    checks: tuple[Check, ...] = msgspec.field(name="check", default=())

    def __post_init__(self) -> None:
        _check_request(self.defaults, "defaults")
        _check_request(self.hints, "hints")


def _check_request(fields: Json, key: str = "request") -> None:
    """Check the two request fields that smoke reads itself. Others go to the server unread."""
    for name, kind, what in (("messages", list, "a list"), ("n", int, "a whole number")):
        if name in fields and not isinstance(fields[name], kind):
            raise ValueError(f"`{key}.{name}` must be {what}; a `body` can hold anything")


def _gives_one_answer(step: Step) -> bool:
    return step.expect.status == 200 and not changed(step) & {"get", "body", "each", "drop"}


def changed(table: Expect | Step) -> set[str]:
    """The keys that differ from their defaults."""
    return {key for key, value in _defaults(type(table)).items() if getattr(table, key) != value}


@functools.cache
def _defaults(kind: type[Expect | Step]) -> Json:
    fields = msgspec.structs.fields(kind)
    return {f.name: f.default_factory() if f.default is NODEFAULT else f.default for f in fields}


def listed(texts: Texts) -> tuple[str, ...]:
    return (texts,) if isinstance(texts, str) else texts


def fill(value: Any, placeholders: Mapping[str, object]) -> Any:
    """A placeholder that is a whole string takes its value's type, and any other is spelled out."""
    if isinstance(value, dict):
        return {key: fill(item, placeholders) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [fill(item, placeholders) for item in value]
    if isinstance(value, str):
        for name, meaning in placeholders.items():
            if value == name:
                return meaning
            value = value.replace(
                name, meaning if isinstance(meaning, str) else json.dumps(meaning)
            )
    return value
