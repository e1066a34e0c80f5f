"""Time checks and masks at the size of Qwen3.5's vocabulary: python -m benchmarks.grammar

The vocabulary is made from words of the standard library's source and from random Chinese, or
grown from a tokenizer's own (--tokenizer, which needs transformers). Ratios come from one run.
"""

import argparse
import importlib
import json
import random
import re
import statistics
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from overlays.lib.qwen3_output.payload import schema as parser_schema

# The grammar imports this module by the name that it has in a patched tree.
sys.modules["vllm._overlays.qwen3_output.schema"] = parser_schema
grammar = importlib.import_module("overlays.lib.grammar.payload")

SIZE = 248_320
TEXT = "The quick brown fox jumps over the lazy dog, and 敏捷的狐狸 runs on. " * 4

T = TypeVar("T")


def timed(action: Callable[[], T]) -> tuple[T, float]:
    """The result, and the milliseconds it took."""
    start = time.perf_counter()
    return action(), (time.perf_counter() - start) * 1000


def make_tokens(tokenizer: str | None) -> list[bytes]:
    found = [bytes([byte]) for byte in range(256)]
    if tokenizer:
        from transformers import AutoTokenizer

        found += filter(None, grammar.token_bytes(AutoTokenizer.from_pretrained(tokenizer)))
    else:
        for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
            found += re.findall(rb" ?[A-Za-z]+| ?[^\w\s]{1,128}\n?|\s{1,128}", path.read_bytes())
    tokens = dict.fromkeys(found)
    words, rng = [token for token in tokens if token.isalpha()], random.Random(0)
    while len(tokens) < SIZE:
        chinese = "".join(chr(rng.randrange(0x4E00, 0x6000)) for _ in range(rng.randint(1, 4)))
        joined = b" " + rng.choice(words)[:5] + rng.choice(words)[:4]
        tokens[chinese.encode() if rng.random() < 0.4 else joined] = None
    return list(tokens)


def encode(text: str, ids: dict[bytes, int]) -> Iterator[int]:
    rest = text.encode()
    while rest:
        token = next(rest[:n] for n in range(32, 0, -1) if rest[:n] in ids)
        yield ids[token]
        rest = rest[len(token) :]


def schema(number: int) -> dict[str, Any]:
    properties = {
        "text": {"type": "string"},
        "title": {"type": "string", "maxLength": 300 + number},
        "day": {"type": "string", "format": "date"},
        "code": {"type": "string", "pattern": f"^[A-Z]{{3}}-{number}$"},
        "count": {"type": "integer", "minimum": 0, "maximum": 100 + number},
        "share": {"type": ["number", "null"], "minimum": 0, "maximum": 1},
        "tags": {"type": "array", "items": {"enum": ["red", "green"]}},
    }
    return {"type": "object", "properties": properties, "required": ["text"]}


def cases() -> Iterator[tuple[str, Any, str]]:
    value = {"text": TEXT, "title": TEXT, "day": "2024-02-29", "code": "ABC-7", "count": 42}
    document = json.dumps({**value, "share": 0.25, "tags": ["red"]}, indent=2, ensure_ascii=False)
    parameters = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in value.items())
    call = f"<tool_call>\n<function=tool_7>\n{parameters}</function>\n</tool_call>"
    tools = [{"name": f"tool_{n}", "parameters": schema(n), "strict": True} for n in range(100)]
    yield "Any object", grammar.JsonAnswer(None), document
    yield "A schema", grammar.JsonAnswer(schema(7)), document
    yield "100 tools, required", grammar.ToolCalls(tools, True, True), call
    yield "100 tools, auto", grammar.ToolCalls(tools, False, True), f"{TEXT}\n\n{call}"


def replay(vocabulary: Any, state: Any, output: list[int]) -> tuple[list[float], list[float]]:
    """The times of the masks of new states, and of the same masks again."""
    first, again, seen = [], [], set()
    for token in output:
        if state not in seen:
            seen.add(state)
            first.append(timed(partial(vocabulary.mask, state))[1])
            again.append(timed(partial(vocabulary.mask, state))[1])
        state = vocabulary.after(state, token)
    assert state.can_end
    return first, again


def one_by_one(vocabulary: Any, state: Any, prefix: list[int]) -> float:
    """The baseline: a mask from a call of `after` for each token, after this prefix."""
    for token in prefix:
        state = vocabulary.after(state, token)
    return timed(lambda: [vocabulary.after(state, token) for token in range(SIZE)])[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer")
    tokens = make_tokens(parser.parse_args().tokenizer)
    ids = {token: index for index, token in enumerate(tokens)}
    building = timed(partial(grammar.Vocabulary, tokens))[1]
    print(f"{len(tokens)} tokens of {sum(map(len, tokens)) / SIZE:.1f} bytes: {building:.0f} ms\n")
    print("| Case | Check | New mask, median | Slowest | Cached | Mean a token | Loop / slowest |")
    print("|---|---|---|---|---|---|---|")
    for name, spec, text in cases():
        checking = timed(spec.check)[1]
        vocabulary, output = grammar.Vocabulary(tokens), list(encode(text, ids))
        first, again = replay(vocabulary, spec.grammar(), output)
        loop = one_by_one(vocabulary, spec.grammar(), output[: len(output) // 4])
        print(
            f"| {name} | {checking:.0f} ms | {statistics.median(first):.1f} ms "
            f"| {max(first):.0f} ms | {statistics.median(again) * 1000:.0f} µs "
            f"| {sum(first) / len(output):.1f} ms | {loop / max(first):.0f} |"
        )


if __name__ == "__main__":
    main()
