"""The script for `--replies`."""

from pathlib import Path

import msgspec

from patcher.errors import BadInput
from patcher.textfiles import json_lines, read_text


class Reply(msgspec.Struct, frozen=True):
    when: str
    say: str


def read_replies(path: Path) -> list[Reply]:
    replies = []
    for place, fields in json_lines(read_text(path), path):
        try:
            replies.append(msgspec.convert(fields, Reply))
            msgspec.json.encode(replies[-1])  # Refuses half of a surrogate pair.
        except ValueError as error:
            raise BadInput(f"{place}: {error}", 'Expected {"when": TEXT, "say": TEXT}.') from None
    return replies
