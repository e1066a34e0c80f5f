"""Dull text of a wanted length in tokens, for long prompts."""

import itertools
import random
import secrets

from patcher.client.faults import Fault, Skip
from patcher.smoke.session import Conversation, Session
from patcher.smoke.suite import Expect, Step

SMALLEST_WINDOW = 2048
_SAMPLE = 6
_SENTENCES = [
    f"The {who} {did} the {what} {when}."
    for who, did, what, when in itertools.product(
        ("baker", "farmer", "teacher", "sailor", "painter", "doctor"),
        ("cleaned", "moved", "mended", "checked", "washed"),
        ("table", "fence", "window", "basket", "ladder", "wagon"),
        ("at dawn", "at noon", "after lunch", "last week"),
    )
]


async def make_filler(session: Session, tokens: int, places: int) -> str:
    """Filler that adds about `tokens` tokens to a prompt that repeats it `places` times."""
    if window := session.model.max_model_len:
        if window < SMALLEST_WINDOW:
            raise Skip("run", f"a window of {window} tokens is too small")
        tokens = min(tokens, window * 3 // 8)  # Half is kept for the answer.
    sentences = tokens / places / await tokens_per_sentence(session)
    # A new beginning each time, so that nothing from an earlier run is in the prefix cache.
    return f"Diary {secrets.randbelow(10**9)}. {_text(max(round(sentences), 1))}"


async def tokens_per_sentence(session: Session) -> float:
    """Measure a sentence of filler by the server's usage, since only it has the tokenizer."""
    conversation, counts = Conversation(session), []
    for size in (1, 1 + _SAMPLE):
        step = Step(ask=_text(size), request={"max_tokens": 1}, expect=Expect(prose=False))
        answer = await conversation.answer(step)
        counts.append(answer.prompt_tokens)
    with session.client.reproducing(answer.request):
        if counts[1] - counts[0] < _SAMPLE:
            raise Fault("prompt_tokens to grow with the prompt", f"{counts[0]}, then {counts[1]}")
    return (counts[1] - counts[0]) / _SAMPLE


def _text(sentences: int) -> str:
    return " ".join(random.Random(0).choices(_SENTENCES, k=sentences))
