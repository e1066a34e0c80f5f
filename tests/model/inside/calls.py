"""The far end of `reference.Remote`."""

import json
import os
import sys
import traceback

# Libraries print to standard output, so the answers get a descriptor of their own.
_ANSWERS = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)


def serve(functions):
    for line in sys.stdin:
        name, args, options = json.loads(line)
        try:
            answer = functions[name](*args, **options), None
        except Exception:
            answer = None, traceback.format_exc()
        print(json.dumps(answer), file=_ANSWERS, flush=True)
