"""Write the MTP head's drafts at every position of given sequences. A rerun resumes."""

from __future__ import annotations

import os
import sys
import time
from pathlib import Path
from typing import Any

from vllm import EngineArgs, LLMEngine
from vllm.utils import FlexibleArgumentParser

from .records import BadInput, Trace, read_sequences
from .teacher_forcing import TeacherForcing

_FAILED, _BAD_INPUT, _UNFINISHED = 1, 2, 5  # As patcher's own commands exit.


def main() -> int:
    began = time.monotonic()
    parser = EngineArgs.add_cli_args(FlexibleArgumentParser(description=__doc__))
    parser.add_argument("sequences", type=Path, help="JSON Lines of id, tokens and gen_start")
    parser.add_argument("trace", type=Path)
    parser.add_argument("--deadline", type=float, default=float("inf"), metavar="SECONDS")
    parser.set_defaults(max_num_seqs=16, swap_space=0, disable_log_stats=True)
    options = parser.parse_args()
    if not options.speculative_config:
        parser.error("--speculative-config is required")
    try:
        left = _replay(options, began + options.deadline)
    except (BadInput, OSError, ValueError, RuntimeError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return _FAILED if isinstance(error, RuntimeError) else _BAD_INPUT
    if left:
        print(f"The deadline has passed with {left} left. Run this again.", file=sys.stderr)
    return _UNFINISHED if left else 0


def _replay(options: Any, deadline: float) -> int:
    """Replay until the deadline, and return the number of sequences that are still to do."""
    arguments = EngineArgs.from_cli_args(options)
    model = arguments.create_engine_config().model_config
    sequences = read_sequences(options.sequences, model.get_vocab_size(), model.max_model_len)
    drafter = {
        "format": 1,
        "model": _named(model.model),
        "head": _named(model.mtp_config.model or model.model),
        "tokens": model.mtp_config.num_speculative_tokens,
    }
    trace = Trace(options.trace, drafter)
    lacking = trace.lacking(sequences)
    left = len(lacking)
    if left and time.monotonic() < deadline:
        forcing = TeacherForcing(LLMEngine.from_engine_args(arguments), lacking)
        while forcing and time.monotonic() < deadline:
            for sequence, drafts in forcing.step():
                trace.add(sequence, drafts)
                left -= 1
                print(f"Replayed {len(sequences) - left} of {len(sequences)}", file=sys.stderr)
    return left


def _named(checkpoint: str) -> str:
    return os.path.realpath(checkpoint) if os.path.exists(checkpoint) else checkpoint


if __name__ == "__main__":
    sys.exit(main())
