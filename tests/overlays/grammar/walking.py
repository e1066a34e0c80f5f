"""Step through a grammar as a sampler would."""

import random

import numpy as np

from overlays.lib.grammar.payload import Vocabulary
from overlays.lib.grammar.payload.expressions import DEAD

# A token's id is its byte. The longer ones straddle the grammar's joints, or split a character.
CLOSERS = ['"', "}", "]", ",", '"}', '",', "\n</parameter>\n", "</function>\n</tool_call>", "@"]
# Chance alone wouldn't find a required name where any name may be written.
CLOSERS += [form.format(name) for name in "abcz" for form in ('"{}":', "<parameter={}>\n")]
WORDS = [
    *("<tool_call>", "</tool_call>", "<function=", "</function>", "<parameter=", "</parameter>"),
    *("\n<", ">\n", "\n\n", "    ", '{"', '":', '": "', "[{", "}]", "\\u", "\\ud83d", "\\n"),
    "\n<function=",
    *("null", "None", "true", "True", "false", "00", "99", "e-", ".5", "ab", "中文", "😀", ".com"),
]
TOKENS = [bytes([byte]) for byte in range(256)]
TOKENS += [word.encode() for word in CLOSERS + WORDS] + [b"a\xe4\xb8", b'\xad"', b"", None]
VOCABULARY = Vocabulary(TOKENS)

_EARLY = np.array([1 if n < 128 else 0.2 if n < 256 else 5 for n in range(len(TOKENS))])
_EARLY[TOKENS.index(b"\n<function=")] = 10
_LATE = _EARLY.copy()
_LATE[256 : 256 + len(CLOSERS)] = 500
_LATE[[TOKENS.index(closer, 256) for closer in (b"}", b"]")]] = 5000
_LATE[[ord(opener) for opener in "[{ \t"]] = 0.01


def state_after(spec, text):
    state = spec.grammar()
    for byte in text.encode() if isinstance(text, str) else text:
        state = VOCABULARY.after(state, byte)
    return None if state is DEAD else state


def admits(spec, text):
    state = state_after(spec, text)
    return state is not None and state.can_end


def walk(spec, rng):
    """Random tokens and the state before each. It wanders at first, and then heads for an end."""
    state = spec.grammar()
    for step in range(5000):
        mask = VOCABULARY.mask(state)
        if state.can_end and (not mask.any() or rng.random() < step / 300):
            return
        assert mask.any(), "a dead end"
        weights = np.cumsum(mask * (_LATE if step > 60 or rng.random() < 0.1 else _EARLY))
        token = int(np.searchsorted(weights, rng.random() * weights[-1], side="right"))
        yield state, token
        state = VOCABULARY.after(state, token)
    raise AssertionError("no end was reached")


def outputs(spec, count, seed=0):
    rng = random.Random(seed)
    for _ in range(count):
        yield b"".join(TOKENS[token] for _, token in walk(spec, rng)).decode()
