"""What the chat layer of later releases changes in a request, and what it leaves alone."""

from types import SimpleNamespace
from typing import Literal

import pytest
from pydantic import BaseModel

from overlays.api.chat_api.payload import history
from overlays.api.chat_api.payload.v064_plus.request import extend_chat_request

QUESTION = [{"role": "user", "content": "?"}]
BRIEFED = [{"role": "developer", "content": "Be brief."}, *QUESTION]


@extend_chat_request
class ForksRequest(BaseModel):
    chat_template_kwargs: dict | None = None
    enable_thinking: bool | None = None
    thinking_budget: int | None = None
    reasoning_effort: Literal["high", "ultra"] | None = None


@pytest.mark.parametrize(
    "fields", [{"enable_thinking": False}, {"thinking_budget": 5}, {"reasoning_effort": "ultra"}]
)
def test_a_forks_own_field_stays_its_own(fields):
    request = ForksRequest(messages=QUESTION, **fields)
    assert request.model_dump(exclude_none=True) == {"messages": QUESTION, **fields}


@pytest.mark.parametrize(("effort", "kept"), [("high", "high"), ("low", None)])
def test_an_effort_switches_thinking_on_and_is_kept_where_the_release_takes_it(effort, kept):
    request = ForksRequest(messages=QUESTION, reasoning_effort=effort)
    assert request.chat_template_kwargs == {"enable_thinking": True}
    assert request.reasoning_effort == kept


def test_messages_are_not_rearranged_for_a_template_that_cannot_be_judged():
    class GivesTokens:
        def apply_chat_template(self, messages, **options):
            return [1, 2, 3]

    assert history.for_template(BRIEFED, GivesTokens(), None) == BRIEFED


@pytest.mark.parametrize(
    ("template", "harmony", "needed"),
    [(None, False, True), ("own", False, False), (None, True, False)],
)
def test_messages_are_rearranged_only_for_the_servers_template(template, harmony, needed):
    request = SimpleNamespace(messages=BRIEFED, chat_template=template)
    assert history.may_need_rearranging(request, SimpleNamespace(use_harmony=harmony)) == needed
