"""Time `score` against reading the JSON, and measure its memory.

Usage: python -m benchmarks.scoring
"""

import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.processes import PATCHER, measure

RUNS, DEPTH, VOCABULARY = 5, 4, 150_000
FLOOR = """
import json, sys
for line in open(sys.argv[1], "rb"):
    json.loads(line)
"""


def write_trace(path: Path, positions: int, length: int) -> None:
    """Sequences of `length` positions. A hundred texts take turns, to save time in writing."""
    draw, texts = random.Random(0), []
    for _ in range(100):
        tokens = [draw.randrange(VOCABULARY) for _ in range(length + 2 + DEPTH)]
        drafts = {
            p: [token if draw.random() < 0.7 else 0 for token in tokens[p + 2 : p + 2 + DEPTH]]
            for p in range(length)
        }
        texts.append(json.dumps({"tokens": tokens[:-DEPTH], "gen_start": 1, "drafts": drafts}))
    with path.open("w") as stream:
        for number in range(positions // length):
            stream.write(f'{{"id": {number}, {texts[number % len(texts)][1:]}\n')


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.jsonl")
        reading = [sys.executable, "-c", FLOOR, str(trace)]
        scoring = [*PATCHER, "score", str(trace)]
        for length in (1000, 200):
            write_trace(trace, 1_000_000, length)
            rounds = [(measure(reading), measure(scoring)) for _ in range(RUNS)]
            floor, score = (statistics.median(r[n].seconds for r in rounds) for n in range(2))
            print(
                f"1M positions, {length} a sequence: {score:.2f} s = {score / floor:.2f} x reading"
                f", {rounds[0][1].memory / 2**20:.0f} MB"
            )
        write_trace(trace, 10_000_000, 200)
        size, memory = trace.stat().st_size / 2**20, measure(scoring).memory / 2**20
        print(f"10M positions, 200 a sequence, in {size:.0f} MB: {memory:.0f} MB of memory")


if __name__ == "__main__":
    main()
