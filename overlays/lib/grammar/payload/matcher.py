"""A grammar and a vocabulary, put together."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .expressions import DEAD, Expr
from .specs import Spec
from .vocabulary import Vocabulary


class Matcher:
    """It keeps no position: states are values, so any number of sequences can share one."""

    def __init__(self, spec: Spec, vocabulary: Vocabulary) -> None:
        self.start = spec.grammar()
        self._vocabulary = vocabulary

    def advance(self, state: Expr, token_id: int) -> Expr | None:
        following = self._vocabulary.after(state, token_id)
        return None if following is DEAD else following

    def allowed(self, state: Expr) -> NDArray[np.bool_]:
        """By token id, and read-only. The end of the output is for `can_end` to allow."""
        return self._vocabulary.mask(state)

    def can_end(self, state: Expr) -> bool:
        return state.can_end
