"""The bytes that each token of a fast tokenizer adds to the output."""

from __future__ import annotations

import json
import re
from typing import Any

from .refusals import Unsupported

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")

# Byte-level BPE writes a visible byte as itself, and the others as characters from U+0100 on.
_VISIBLE = [byte for byte in range(0x21, 0x100) if not 0x7F <= byte <= 0xA0 and byte != 0xAD]
_HIDDEN = [byte for byte in range(0x100) if byte not in _VISIBLE]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE}
_BYTE_OF.update((chr(0x100 + index), byte) for index, byte in enumerate(_HIDDEN))


def token_bytes(tokenizer: Any) -> list[bytes | None]:
    """Each token's bytes by id. None for a special token, or an id that isn't used."""
    decoders = _decoders(tokenizer)
    if "ByteLevel" in decoders:
        decode = _byte_level
    elif "ByteFallback" in decoders:
        decode = _piece_or_byte
    elif "Metaspace" in decoders:
        decode = _piece
    else:
        raise Unsupported("constraints need a fast tokenizer, byte-level or sentencepiece")

    found: dict[int, bytes | None] = {n: decode(t) for t, n in tokenizer.get_vocab().items()}
    for index, added in tokenizer.added_tokens_decoder.items():
        found[index] = None if added.special else added.content.encode()
    found.update(dict.fromkeys(tokenizer.all_special_ids))
    return [found.get(index) for index in range(max(found) + 1)]


def _decoders(tokenizer: Any) -> set[str]:
    decoder = getattr(getattr(tokenizer, "backend_tokenizer", None), "decoder", None)
    # A decoder's pickled state is JSON, and far smaller than the whole tokenizer's.
    steps = [] if decoder is None else [json.loads(decoder.__getstate__())]
    for step in steps:
        steps += step.get("decoders", ())
    return {step["type"] for step in steps}


def _byte_level(token: str) -> bytes:
    try:
        return bytes(map(_BYTE_OF.__getitem__, token))
    except KeyError:
        return token.encode()


def _piece(token: str) -> bytes:
    return token.replace("▁", " ").encode()


def _piece_or_byte(token: str) -> bytes:
    match = _BYTE_TOKEN.fullmatch(token)
    return bytes.fromhex(match[1]) if match else _piece(token)
