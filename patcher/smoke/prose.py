"""Tell the text of a broken model from that of a working one, without understanding it."""

import json
import re
import string
import unicodedata

_JUDGED = 20_000  # Only this many characters at each end are judged, for speed.
_LONGEST_PERIOD = 400
_MARKS = {
    "a replacement character": "\ufffd",
    "a control character": r"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f]",
    "a special token": r"<\|[a-z_]+\|>|<unk>|<pad>",
    "a tokenizer's own spelling": r"(?:[\u0120\u2581]\w+.*?){2}|<0x[0-9A-F]{2}>",
    # UTF-8 that was read as Latin-1 or Windows-1252.
    "misread UTF-8": r"[\xc2\xc3][\xa1-\xbf]|\xe2\u20ac|\xf0\u0178|[\xe3-\xe7][\xa0-\xbf]{2}",
}
_SCRIPTS = re.compile(
    "ARABIC|ARMENIAN|BENGALI|CJK|CYRILLIC|DEVANAGARI|GEORGIAN|HANGUL|HEBREW|KHMER|TAMIL|THAI"
)


def find_flaw(text: str, prompt: str) -> str | None:
    """What is wrong with a text. Marks and scripts that the prompt has are no flaw."""
    if len(text) > 2 * _JUDGED:
        text = text[:_JUDGED] + text[-_JUDGED:]
    if loop := _loop(" ".join(text.split())):
        return f"text that repeats {json.dumps(loop, ensure_ascii=False)}"
    for name, mark in _MARKS.items():
        if re.search(mark, text) and not re.search(mark, prompt):
            return f"garbled text, with {name}"
    if len(strange := _scripts(text) - _scripts(prompt)) >= 3:
        return f"garbled text, in a jumble of scripts ({', '.join(sorted(strange)).lower()})"
    if _is_mostly_punctuation(text):
        return "garbled text, mostly of punctuation"
    return None


def _loop(text: str) -> str | None:
    """A piece that comes four times in a row, and fills 200 characters or half of the text."""
    text += " "  # The last word must end like the others.
    enough = min(max(len(text) // 2, 16), 200)
    for period in range(1, min(len(text) // 4, _LONGEST_PERIOD) + 1):
        agrees = bytes(map(str.__eq__, text, text[period:]))
        start = agrees.find(b"\1" * max(3 * period, enough - period))
        if start >= 0:
            return text[start : start + period]
    return None


def _scripts(text: str) -> set[str]:
    names = (unicodedata.name(letter, "") for letter in set(text) if letter.isalpha())
    return {found[0] for found in map(_SCRIPTS.match, names) if found}


def _is_mostly_punctuation(text: str) -> bool:
    # Markdown's rules and tables don't count, and nor does JSON.
    marks = re.sub(r"[\s*|=-]", "", text)
    if marks.startswith(('{"', "[")) and marks.endswith(("}", "]")):
        return False
    return len(marks) >= 6 and sum(c in string.punctuation for c in marks) > 0.7 * len(marks)
