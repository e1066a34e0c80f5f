"""Hide each API key by its value, so that neither the flag's spelling nor the message matters."""

from __future__ import annotations

import argparse
import functools
import json
import logging
import os
import re
from typing import Any, Callable

_MASK = "***"
_spellings: set[str] = set()


class Key(str):
    """Making one hides it from this process's log. So does unpickling one in another."""

    def __new__(cls, text: str) -> Key:
        if text:
            if not _spellings:
                logging.setLogRecordFactory(_masking(logging.getLogRecordFactory()))
            _spellings.update((text, repr(text)[1:-1], json.dumps(text)[1:-1]))
        return super().__new__(cls, text)

    def __repr__(self) -> str:  # For arguments that are printed, and not logged.
        return repr(_MASK)


def hiding_api_keys(make_arg_parser: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(make_arg_parser)
    def make(*args: Any, **options: Any) -> Any:
        parser: argparse.ArgumentParser = make_arg_parser(*args, **options)
        Key(os.environ.get("VLLM_API_KEY", ""))
        for action in parser._actions:
            if action.dest == "api_key":
                action.type = _reading_keys(action.type or str)
        return parser

    return make


def _reading_keys(convert: Any) -> Callable[[str], Any]:
    def read(text: str) -> Any:
        value = convert(text)
        return Key(value) if isinstance(value, str) else value

    return read


def _masking(make_record: Callable[..., logging.LogRecord]) -> Callable[..., logging.LogRecord]:
    def make(*args: Any, **options: Any) -> logging.LogRecord:
        record = make_record(*args, **options)
        try:
            message = record.getMessage()
        except (TypeError, ValueError, KeyError):  # A bad format, which the handler reports.
            return record
        if (masked := _masked(message)) == message:
            return record
        if record.name == "uvicorn.access":  # uvicorn's formatter takes the arguments apart.
            record.args = tuple(_masked(a) if isinstance(a, str) else a for a in record.args or ())
        else:
            record.msg, record.args = masked, ()
        return record

    return make


def _masked(text: str) -> str:
    """Whole words only, or a short key would riddle the log."""
    keys = "|".join(map(re.escape, sorted(_spellings, key=len, reverse=True)))
    return re.sub(rf"(?<![^\W_])(?:{keys})(?![^\W_])", _MASK, text)
