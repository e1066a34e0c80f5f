"""The many ways in which clients switch thinking, and limit it."""

# pydantic evaluates these annotations, so they are written as Python 3.9 can.

from typing import Annotated, Literal, Optional, TypeVar, Union

from pydantic import BaseModel, Field

_SWITCH_WORDS = {"enabled": True, "disabled": False, "adaptive": None, "auto": None}
_Word = Literal["enabled", "disabled", "adaptive", "auto"]
_T = TypeVar("_T")
_Budget = Optional[Annotated[int, Field(ge=-1)]]  # -1 is no limit.


class ThinkingConfig(BaseModel):
    type: Optional[_Word] = None
    enable: Optional[bool] = None
    enabled: Optional[bool] = None
    budget_tokens: _Budget = None


class ThinkingFields(BaseModel):
    enable_thinking: Optional[bool] = None
    thinking: Union[bool, _Word, ThinkingConfig, None] = None
    reasoning_effort: Optional[
        Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    ] = None
    thinking_token_budget: _Budget = None
    thinking_budget: _Budget = None

    @property
    def wants_thinking(self) -> Optional[bool]:
        """Of the ways to say it, the first that the request uses."""
        nested = self.thinking if isinstance(self.thinking, ThinkingConfig) else ThinkingConfig()
        word = self.thinking if isinstance(self.thinking, str) else nested.type
        return _first(
            self.enable_thinking,
            self.thinking if isinstance(self.thinking, bool) else nested.enable,
            nested.enabled,
            _SWITCH_WORDS.get(word or ""),
            self.reasoning_effort != "none" if self.reasoning_effort else None,
        )

    @property
    def budget(self) -> Optional[int]:
        nested = self.thinking.budget_tokens if isinstance(self.thinking, ThinkingConfig) else None
        budget = _first(self.thinking_token_budget, self.thinking_budget, nested)
        return None if budget == -1 else budget


def _first(*values: Optional[_T]) -> Optional[_T]:
    return next((value for value in values if value is not None), None)
