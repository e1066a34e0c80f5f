import json

from tests.support import patcher_json

WRONG = 0


def sequence(name, matches, depth=2, start=2, **keys):
    """Drafts at every position. Each is right for as many tokens as `matches` says."""
    first = start - 1
    tokens = list(range(100, 100 + first + len(matches) + 2))
    drafts = {
        str(p): [102 + p + i if i < match else WRONG for i in range(depth)]
        for p, match in enumerate(matches, first)
    }
    return {"id": name, "tokens": tokens, "gen_start": start, "drafts": drafts, **keys}


def rounds_of(name, matches, **keys):
    """A sequence whose rounds have just these matches. End them with 0."""
    return sequence(name, [m for match in matches for m in (match, *[0] * match)], **keys)


def write_trace(path, *sequences):
    path.write_text("".join(json.dumps(one) + "\n" for one in sequences))
    return path


def score(folder, *sequences, options=(), status=0):
    trace = write_trace(folder / "trace.jsonl", *sequences)
    return patcher_json("score", trace, *options, status=status)
