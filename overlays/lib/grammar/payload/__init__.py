"""Constrained decoding: which tokens keep an answer valid JSON, or valid tool calls.

A schema is read into shapes, and the shapes are written as one expression over bytes. What remains
of that expression after some output is the state. Both are unfolded only as far as an output goes.

From a request to a mask:
- `specs` is what was asked for;
- `schema` reads it, by way of `keywords`, `clauses` and `shapes`, and of `relaxing` if it isn't
  strict;
- `json_text` and `calls` write the expression, with `numerals` for numbers, and `patterns`,
  `language` and `encodings` for strings;
- `vocabulary` steps it over the tokens, by way of `table` and `derivatives`.
"""

from __future__ import annotations

from .expressions import Expr, either
from .refusals import Unsupported
from .specs import JsonAnswer, ToolCalls
from .tokenizers import token_bytes
from .vocabulary import Vocabulary

__all__ = ["Expr", "JsonAnswer", "ToolCalls", "Unsupported", "Vocabulary", "either", "token_bytes"]
