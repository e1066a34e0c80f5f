"""Judge a launch's arguments as the tree's own argparse would."""

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from patcher.launch.command import Launch, has_gap, known, starts_with_gap
from patcher.launch.findings import Fault, LaunchCheck, Risk, listed, nearest, quoted
from patcher.launch.flags import Flag, Flags, Refused
from patcher.tree.modules import Unknowable

_FLAG_LIKE = re.compile(r"(?!-\d+$|-\d*\.\d+$)-[^ =]+(=.*)?", re.S)
_SECRET = re.compile(r"key$|token$|secret|password")
_OURS = (
    *("--reasoning-parser", "--default-chat-template-kwargs"),
    *("--generation-config", "--override-generation-config"),
)
_WITH_OUR_MODEL = (
    *("--speculative-config", "--language-model-only"),
    *("--allowed-media-domains", "--mm-processor-cache-gb"),
)
_HELP = Flag(("--help", "-h"), "store_true")
_CONFIG = Flag(("--config",))


@dataclass
class Options:
    """What the server would be given. Reading a value that can't be known raises Unknowable."""

    flags: Flags
    given: dict[str, Any] = field(default_factory=dict)
    hidden: Unknowable | None = None  # Why there may be more flags than were seen.

    def __getitem__(self, name: str) -> Any:
        flag = self.flags.by_name.get(name)
        value = self.given.get(name, (self.hidden or flag.default) if flag else None)
        if isinstance(value, Unknowable):
            raise Unknowable(*value.args)
        return value


def judge_arguments(
    launch: Launch, arguments: Sequence[str], flags: Flags, check: LaunchCheck
) -> Options:
    """argparse stops at its first error, so it is given one flag and its values at a time."""
    judge = _Judge(launch, flags, check)
    for group in _groups(arguments):
        judge.take(group)
    if launch.entry == "serve":
        judge.settle_served_model()
    return judge.options


def _groups(arguments: Sequence[str]) -> Iterator[list[str]]:
    group: list[str] = []
    for word in arguments:
        if group and _FLAG_LIKE.fullmatch(word):
            yield group
            group = []
        group.append(word)
    if group:
        yield group


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise argparse.ArgumentError(None, message)


class _Judge:
    def __init__(self, launch: Launch, flags: Flags, check: LaunchCheck) -> None:
        self.options = Options(flags)
        self._source, self._check = launch.source, check
        self._wants_model = launch.entry == "serve"
        self._model: str | None = None
        self._lacks_secret = False
        extra = [_HELP, _CONFIG] if launch.entry == "serve" else [_HELP]
        self._flags = {flag.name: flag for flag in (*extra, *flags.by_name.values())}
        self._parser = _Parser(
            add_help=False, argument_default=argparse.SUPPRESS, conflict_handler="resolve"
        )
        for flag in self._flags.values():
            shape: dict[str, Any] = {"nargs": flag.nargs}
            shape = {"action": "store_true"} if flag.is_switch else shape
            self._parser.add_argument(*flag.names, dest=flag.name, **shape)

    def take(self, group: list[str]) -> None:
        if not _FLAG_LIKE.fullmatch(group[0]):
            return self._strays(group, None)
        name, equals, value = group[0].partition("=")
        name = name.replace("_", "-") if name.startswith("--") else name
        # A key that starts with a dash is taken for a flag, and must not be named as one.
        follows_secret, self._lacks_secret = self._lacks_secret, False
        if follows_secret and name not in self._flags:
            return None
        flag, strays = None, list[str]()
        with self._check.rule(self._source, "an argument" if has_gap(name) else name):
            self._note_hidden([name])
            flag, values, strays = self._match(known(name), [name + equals + value, *group[1:]])
            self._store(flag, values, name)
        if flag:
            self._strays(strays, flag)
        else:
            self._note_hidden(group[2:])
            self._take_model(group[1:])
        return None

    def settle_served_model(self) -> None:
        with self._check.rule(self._source, "MODEL"):
            is_plain = self._model is not None and "--model" not in self.options.given
            if not (is_plain or self.options.flags.complete):
                raise Unknowable("later releases find the model in more than one way")
            hint = "Write `vllm serve MODEL`, and the flags after it."
            default = getattr(self._flags.get("--model"), "default", None)
            if self.options.given.get("--model", default) != default:
                raise Fault(self._source, "--model", "the model after `serve`", "this flag", hint)
            if self._model is None:
                raise self.options.hidden or Fault(self._source, "MODEL", "a model", "none", hint)
            self._remember("--model", lambda: known(self._model or ""))

    def _match(self, name: str, words: list[str]) -> tuple[Flag, Any, list[str]]:
        try:
            parsed, strays = self._parser.parse_known_args(words)
        except argparse.ArgumentError as error:
            raise self._misuse(name, str(error)) from None
        for found, values in vars(parsed).items():
            return self._flags[found], values, strays
        if not self.options.flags.complete:
            reason = Unknowable("the tree computes the names of some flags")
            self.options.given[name.partition(".")[0]] = reason  # As in --hf-overrides.KEY.
            raise reason
        self.options.given[name] = Unknowable(f"{name} was refused")
        hint = nearest(name, (name for flag in self._flags.values() for name in flag.names))
        hint = "`patcher apply` adds it." if name in _OURS else hint
        if name in _WITH_OUR_MODEL:
            hint = (
                "`patcher apply` adds it with our Qwen3.5 model, on vLLM 0.6.3. Where the tree has "
                "a model of its own, run `patcher apply --with qwen3-5-model`."
            )
        raise Fault(self._source, name, "a flag that this tree knows", "an unknown one", hint)

    def _misuse(self, name: str, message: str) -> Fault:
        """argparse's message may quote a value, so only its kind is used."""
        if message.startswith("ambiguous"):
            meanings = listed(message.rpartition("could match ")[2].split(", "))
            found = f"an abbreviation of {meanings}"
            return Fault(self._source, name, "one flag", found, "Write it in full.")
        if "ignored explicit argument" in message:
            return Fault(self._source, name, "no value", "one", "Give the flag alone, or omit it.")
        meant = message.removeprefix("argument ").partition(":")[0].split("/")
        for flag in (flag for flag in self._flags if flag in meant):
            self.options.given[flag] = Unknowable(f"{flag} was refused")
            self._lacks_secret = bool(_SECRET.search(flag))
        hint = "Give one. A value that starts with a dash is written --flag=VALUE."
        return Fault(self._source, name, "a value", "none", hint)

    def _store(self, flag: Flag, values: Any, written: str) -> None:
        if flag is _HELP:
            raise Fault(self._source, written, "a server", "a request for help", "Remove it.")
        if flag is _CONFIG:
            hint = "Write it as two words, `--config FILE`."
            raise Risk(self._source, written, "a file that is read", "one that is ignored", hint)
        if values == [] and flag.nargs != "*":  # argparse drops the value of `--flag=--`.
            values = "--"
        if flag.is_switch:
            self.options.given[flag.name] = not written.startswith("--no-")
        elif isinstance(values, list):
            self._lacks_secret = not values and bool(_SECRET.search(flag.name))
            self._note_hidden(values[1:])
            self._remember(flag.name, lambda: [self._convert(flag, text) for text in values])
        else:
            self._note_hidden([values] if values and flag.nargs == "?" else [])
            text = flag.const if values is None else values
            self._remember(
                flag.name, lambda: self._convert(flag, text) if isinstance(text, str) else text
            )

    def _remember(self, name: str, read: Callable[[], Any]) -> None:
        self.options.given[name] = Unknowable(f"{name} was refused")
        try:
            self.options.given[name] = read()
        except Unknowable as reason:
            self.options.given[name] = reason
            raise

    def _convert(self, flag: Flag, text: str) -> Any:
        try:
            return flag.convert(known(text))
        except Refused as expected:
            choices = flag.choices if isinstance(flag.choices, list) else []
            hint = nearest(text, map(str, choices)) or "Correct the value."
            hint = "Put the JSON in single quotes." if flag.takes_json else hint
            raise Fault(self._source, flag.name, str(expected), _shown(text), hint) from None

    def _strays(self, words: list[str], after: Flag | None) -> None:
        words = self._take_model(words)
        self._note_hidden(words)
        if not words:
            return
        with self._check.rule(self._source, "further arguments"):
            word = known(words[0])
            hint = "Remove it, or quote the value that it belongs to."
            if after and after.is_switch:
                hint = f"{after.name} takes no value."
            if word.startswith("-"):
                hint = "Give a flag and its value as two items."
            elif not word[:1].isascii():
                hint = "Retype it with plain dashes and spaces."
            shown = "another word" if after and _SECRET.search(after.name) else _shown(word)
            raise Fault(self._source, after.name if after else "", "a flag next", shown, hint)

    def _take_model(self, words: list[str]) -> list[str]:
        if not (self._wants_model and words):
            return words
        self._wants_model, self._model = False, words[0]
        return words[1:]

    def _note_hidden(self, words: list[str]) -> None:
        """A variable that stands where a flag could may hold any flags."""
        for word in words:
            if starts_with_gap(word.lstrip("-")):
                try:
                    known(word)
                except Unknowable as reason:
                    self.options.hidden = reason


def _shown(word: str) -> str:
    """A word, without what follows a flag or a variable's name in it: that may be a key."""
    found = re.search(r"(?:^|\s)[-\u2010-\u2015]+\w[\w-]*[\s=]|\w=|(?i:key|token)\W", word)
    return quoted(word[: found.end()] + "..." if found else word)
