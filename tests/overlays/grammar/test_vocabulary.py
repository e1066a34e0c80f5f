import gc
import json
import pickle
import random
from types import SimpleNamespace

import pytest

from overlays.lib.grammar.payload import (
    JsonAnswer,
    ToolCalls,
    Unsupported,
    Vocabulary,
    expressions,
    table,
    token_bytes,
    vocabulary,
)
from overlays.lib.grammar.payload.expressions import DEAD
from tests.overlays.grammar.schemas import CASES, STRING
from tests.overlays.grammar.walking import TOKENS, VOCABULARY, state_after, walk

TOOLS = [{"function": {"name": "f", "parameters": CASES["pydantic"][0], "strict": True}}]
SPECS = [
    JsonAnswer(None),
    JsonAnswer(CASES["zod"][0]),
    ToolCalls(TOOLS, True, True),
    ToolCalls(TOOLS, False, True),
]


@pytest.mark.parametrize("spec", SPECS)
def test_a_mask_is_what_a_step_allows(spec):
    for state in {state for seed in (0, 1) for state, _ in walk(spec, random.Random(seed))}:
        expected = [VOCABULARY.after(state, token) is not DEAD for token in range(len(TOKENS))]
        assert VOCABULARY.mask(state).tolist() == expected


@pytest.mark.parametrize("spec", SPECS)
def test_a_spec_survives_pickling_and_shares_its_grammar(spec):
    copy = pickle.loads(pickle.dumps(spec))
    assert {copy} == {spec}
    assert copy.grammar() is spec.grammar()


def test_the_same_output_gives_the_same_state_and_mask():
    start, tokens = JsonAnswer(None).grammar(), VOCABULARY
    state = state_after(JsonAnswer(None), '{"')
    assert tokens.after(start, TOKENS.index(b'{"')) == state
    assert tokens.mask(state) is tokens.mask(state)
    assert not tokens.mask(state).flags.writeable


def test_special_empty_and_unknown_tokens_are_never_allowed():
    start, tokens = ToolCalls(TOOLS, False, True).grammar(), Vocabulary([b"a", None, b"", b"a"])
    assert tokens.mask(start).tolist() == [True, False, False, True]
    assert [tokens.after(start, token) for token in (1, 2, 4, -1)] == [DEAD] * 4


def test_memory_is_bounded_and_states_outlive_the_caches(monkeypatch):
    monkeypatch.setattr(table, "MAX_STATES", 200)
    monkeypatch.setattr(vocabulary, "MAX_MASKS", 4)
    start, tokens = JsonAnswer({**STRING, "maxLength": 600}).grammar(), Vocabulary([b'"', b"a"])
    gc.collect()
    before = len(expressions._alive)
    state = tokens.after(start, 0)
    for _ in range(600):
        assert tokens.mask(state).all()
        state = tokens.after(state, 1)
    assert tokens.mask(state).tolist() == [True, False]
    assert len(expressions._alive) - before < 1000


def tokenizer(decoder, pieces, added=(), special=()):
    state = json.dumps(decoder).encode()
    return SimpleNamespace(
        backend_tokenizer=SimpleNamespace(decoder=SimpleNamespace(__getstate__=lambda: state)),
        get_vocab=lambda: pieces,
        added_tokens_decoder={n: SimpleNamespace(content=t, special=s) for n, t, s in added},
        all_special_ids=list(special),
    )


def test_byte_level_tokens():
    pieces = {
        "Ġa": 0,
        "Ċ": 1,
        "\xe4\xb8\u0143": 2,
        "<unk>": 3,
        "<|im_end|>": 5,
        "<tool_call>": 6,
        "é": 7,
    }
    added = [(5, "<|im_end|>", True), (6, "<tool_call>", False), (7, "é", False)]
    found = token_bytes(tokenizer({"type": "ByteLevel"}, pieces, added, special=[3]))
    assert found == [b" a", b"\n", "中".encode(), None, None, None, b"<tool_call>", "é".encode()]


def test_sentencepiece_tokens():
    pieces = {"▁é": 0, "<0x0A>": 1}
    fallback = {"type": "Sequence", "decoders": [{"type": "Replace"}, {"type": "ByteFallback"}]}
    assert token_bytes(tokenizer(fallback, pieces)) == [" é".encode(), b"\n"]
    assert token_bytes(tokenizer({"type": "Metaspace"}, pieces)) == [" é".encode(), b"<0x0A>"]


@pytest.mark.parametrize("other", [tokenizer({"type": "WordPiece"}, {"a": 0}), object()])
def test_other_tokenizers_are_refused(other):
    with pytest.raises(Unsupported, match="fast tokenizer"):
        token_bytes(other)
