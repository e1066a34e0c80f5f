"""Cut shell text into commands and words.

shlex forgets which parts of a word were quoted, and so can't tell `'$X'` from `"$X"` or `$X`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_BLANK = re.compile(r"(?:[ \t]|\\[ \t]*(?:(?<=[ \t])#.*)?\n|\\\Z|#.*)*")
_REDIRECTION = re.compile(r"\d*(?:<<<|<<-?|&>>?|[<>]&|>[>|]?|<)")
_OPERATOR = re.compile(r"&&|\|[|&]?|;;|[;&()\n]")
_WORD_END = re.compile(r"[ \t\n;&|()<>]|\\[ \t]+\n|\\?\Z")
_PLAIN = re.compile(r"""[^ \t\n;&|()<>'"`$\\]+|.""", re.S)
_PARAMETER = re.compile(r"\$([A-Za-z_]\w*|[\d@*#?$!])")
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*)`", re.S)
_BRACKETS = re.compile(r"""\\.|'[^'\n]*'|"(?:[^"\\\n]|\\.)*"|[(){}]""", re.S)
_STRAY_BACKSLASH = re.compile(r"\\[ \t]")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=")


class Unclosed(Exception):
    def __init__(self, opener: str, line: int) -> None:
        super().__init__(f"the {opener} on line {line} is never closed")


class Part(NamedTuple):
    text: str  # For an expansion, what `${...}` would hold; `(` for a command's output.
    expands: bool = False
    quoted: bool = False


@dataclass
class Word:
    raw: str
    parts: list[Part]
    items: "list[Word] | None" = None  # The words of `NAME=(...)`.


@dataclass
class Command:
    line: int
    words: list[Word] = field(default_factory=list)
    end: str = ""  # The operator after it.
    last_line: int = 0
    stray_backslashes: list[int] = field(default_factory=list)  # Lines with text after theirs.


class Scanner:
    def __init__(self, text: str) -> None:
        self._text = text
        self._at = 0
        self._line = 1
        self._here_documents: list[str] = []

    def commands(self) -> Iterator[Command]:
        while self._at < len(self._text):
            yield self._command()

    def parts(self) -> list[Part]:
        """The whole text as one word, such as the default in `${X:-default}`."""
        parts: list[Part] = []
        while self._at < len(self._text):
            parts += self._next_parts()
        return parts

    def _command(self) -> Command:
        command = Command(self._line)
        while not command.end:
            line = self._line
            if _STRAY_BACKSLASH.search(self._take(_BLANK).partition("#")[0]):
                command.stray_backslashes.append(line)
            command.last_line = self._line
            if self._at == len(self._text):
                break
            if redirection := self._take(_REDIRECTION):
                self._take(_BLANK)
                target = "".join(part.text for part in self._word().parts)
                if redirection.lstrip("0123456789") in ("<<", "<<-"):
                    self._here_documents.append(target)
            elif operator := self._take(_OPERATOR):
                command.end = operator
            else:
                command.words.append(self._word())
        while command.end == "\n" and self._here_documents:
            last = re.escape(self._here_documents.pop(0))
            self._take(re.compile(rf".*?(^\t*{last}$|\Z)", re.S | re.M))
        return command

    def _word(self) -> Word:
        start = self._at
        parts = [Part("HOME", expands=True)] if self._take(re.compile("~(?=/)")) else []
        while not _WORD_END.match(self._text, self._at):
            parts += self._next_parts()
        word = Word(self._text[start : self._at], parts)
        if ASSIGNMENT.fullmatch(word.raw) and self._text.startswith("(", self._at):
            inside = Scanner(self._bracketed("(", ")"))
            word.items = [item for command in inside.commands() for item in command.words]
        return word

    def _next_parts(self) -> list[Part]:
        line = self._line
        match self._text[self._at]:
            case "'":
                if not (text := self._take(re.compile("'[^']*'"))):
                    raise Unclosed("quote", line)
                return [Part(text[1:-1], quoted=True)]
            case '"':
                return self._double_quoted()
            case "\\":
                return [Part(self._advance(2)[1:].replace("\n", ""))]
        return [self._expansion(quoted=False) or Part(self._take(_PLAIN))]

    def _double_quoted(self) -> list[Part]:
        line, parts = self._line, []
        self._advance(1)
        while not self._text.startswith('"', self._at):
            if self._at >= len(self._text):
                raise Unclosed("quote", line)
            if escape := self._take(re.compile(r'\\[$`"\\\n]')):
                parts.append(Part(escape[1].replace("\n", ""), quoted=True))
            else:
                parts.append(self._expansion(quoted=True) or Part(self._take(_PLAIN), quoted=True))
        self._advance(1)
        return parts or [Part("", quoted=True)]

    def _expansion(self, *, quoted: bool) -> Part | None:
        if name := self._take(_PARAMETER):
            return Part(name[1:], True, quoted)
        if self._take(re.compile(r"\$(?=\{)")):
            return Part(self._bracketed("{", "}"), True, quoted)
        if self._take(re.compile(r"\$(?=\()")):
            self._bracketed("(", ")")
            return Part("(", True, quoted)
        if ticks := self._take(_BACKTICKS):
            # `# like this` is how a comment is put inside a continued command.
            return Part("") if ticks[1:].lstrip().startswith("#") else Part("(", True, quoted)
        return None

    def _bracketed(self, opener: str, closer: str) -> str:
        depth = 0
        for found in _BRACKETS.finditer(self._text, self._at):
            depth += (found[0] == opener) - (found[0] == closer)
            if depth == 0:
                return self._advance(found.end() - self._at)[1:-1]
        raise Unclosed(opener, self._line)

    def _take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self._text, self._at)
        return self._advance(len(found[0])) if found else ""

    def _advance(self, length: int) -> str:
        text = self._text[self._at : self._at + length]
        self._at += len(text)
        self._line += text.count("\n")
        return text
