"""A fast tokenizer that threads can share, and that gives up early on a text which can't fit."""

from __future__ import annotations

from typing import Any

_LONG, _PIECE = 2**20, 2**16  # Tokenizing takes over 100 bytes of memory for each byte of text.
_CUT = 32  # Cutting a text between two pieces adds fewer tokens than this.


class GuardedTokenizer:
    """A long text that surely has more than `most` tokens raises ValueError(refusal)."""

    def __init__(self, tokenizer: Any, most: int, refusal: str) -> None:
        self._tokenizer, self._most, self._refusal = tokenizer, most, refusal

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)

    def __len__(self) -> int:
        return len(self._tokenizer)

    def __call__(
        self, text: str, *, truncation: bool = False, max_length: int = 0, **options: Any
    ) -> Any:
        if len(text) > _PIECE and len(text.encode()) > min(_LONG, 8 * self._most):
            self._count_in_pieces(text)
        if not truncation:
            return self._tokenizer(text, **options)
        # A fast tokenizer's truncation is a setting, which can't change while a thread encodes.
        encoded = self._tokenizer(text, return_special_tokens_mask=True, **options)
        own = [place for place, is_added in enumerate(encoded.special_tokens_mask) if not is_added]
        if self._tokenizer.truncation_side == "right":
            own.reverse()
        cut = set(own[: max(len(encoded.input_ids) - max_length, 0)])
        encoded["input_ids"] = [t for place, t in enumerate(encoded.input_ids) if place not in cut]
        return encoded

    def decode(self, token_ids: Any, *args: Any, **options: Any) -> Any:
        if isinstance(token_ids, list) and len(token_ids) > max(self._most, _PIECE):
            raise ValueError(self._refusal)
        return self._tokenizer.decode(token_ids, *args, **options)

    def _count_in_pieces(self, text: str) -> None:
        count = 0
        for start in range(0, len(text), _PIECE):
            piece = text[start : start + _PIECE]
            count += len(self._tokenizer.encode(piece, add_special_tokens=False)) - _CUT
            if count > self._most:
                raise ValueError(self._refusal)
