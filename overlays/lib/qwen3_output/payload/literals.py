"""Read JSON or a Python literal, and give JSON. Nothing is evaluated, and no digit is lost."""

from __future__ import annotations

import ast
import json
import math
import re
import warnings
from decimal import Decimal
from typing import NamedTuple

MAX_DEPTH = 200

# Python's own parser can overflow the C stack on long input, so it only ever sees one token.
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<open>[\[{(]) | (?P<close>[\]})]) | (?P<mark>[,:])
      | (?P<string>"[^"\\]*(?:\\.[^"\\]*)*" | '[^'\\]*(?:\\.[^'\\]*)*')
      | (?P<word>[\w.+-]+)
    )""",
    re.VERBOSE | re.DOTALL,
)
_JSON_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_PYTHON_NUMBER = re.compile(r"[+-]?(?:[0-9.][0-9a-zA-Z_.]{0,100})(?:(?<=[eE])[+-][0-9_]{1,9})?")
_WORDS = {"True": "true", "False": "false", "None": "null"}
_KINDS = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}


class Literal(NamedTuple):
    json: str

    @property
    def kind(self) -> str:
        return _KINDS.get(self.json[0], "number")

    @property
    def as_integer(self) -> str | None:
        """A number's digits, if it is whole."""
        if self.json.lstrip("-").isdigit():
            return self.json
        if float(self.json) == 0:  # The exponent may be too large to write out.
            return None if self.json.lower().partition("e")[0].strip("-0.") else "0"
        whole, _, fraction = format(Decimal(self.json), "f").partition(".")
        return None if fraction.strip("0") else whole


def read_literal(text: str) -> Literal | None:
    try:
        translated = _translate(text.strip())
        json.loads(translated, parse_int=str, parse_float=str)  # Only to check the grammar.
    except (ValueError, SyntaxError):
        return None
    return Literal(translated)


def _translate(text: str) -> str:
    pieces: list[str] = []
    closers: list[str] = []
    position = 0
    while position < len(text):
        match = _TOKEN.match(text, position)
        if match is None:
            raise ValueError("not a literal")
        position, kind = match.end(), match.lastgroup
        token = match[kind or 0]
        if kind == "open":
            closers.append({"[": "]", "{": "}", "(": ")"}[token])
            if len(closers) > MAX_DEPTH:
                raise ValueError("nested too deeply")
        elif kind == "close":
            if not closers or closers.pop() != token:
                raise ValueError("unbalanced")
            if pieces[-1] == ", " and pieces[-2] not in ("[", "{"):
                pieces.pop()
        elif kind == "word" and pieces and pieces[-1] not in ("[", "{", ", ", ": "):
            raise ValueError("two values in a row")
        pieces.append(_spell(kind, token))
    return "".join(pieces)


def _spell(kind: str | None, token: str) -> str:
    if kind == "string":
        return _string(token)
    if kind == "word":
        return token if token in _WORDS.values() else _WORDS.get(token) or _number(token)
    return {"(": "[", ")": "]", ",": ", ", ":": ": "}.get(token, token)


def _string(token: str) -> str:
    try:
        json.loads(token)
    except ValueError:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # An unknown escape stays as written.
            return json.dumps(ast.literal_eval(token))
    return token


def _number(token: str) -> str:
    match = _JSON_NUMBER.fullmatch(token)
    if match and (match.lastindex is None or math.isfinite(float(token))):
        return token
    value = ast.literal_eval(token) if _PYTHON_NUMBER.fullmatch(token) else None
    if not isinstance(value, (int, float)):
        raise ValueError("not a number")
    return json.dumps(value, allow_nan=False)
