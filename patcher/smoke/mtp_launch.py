"""The two launches of `--mtp`, with and without speculation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher.argv import value_of, without
from patcher.errors import BadInput
from patcher.speculation.checkpoint import mtp_depth
from patcher.speculation.dialect import CONFIG, SPECULATING, TOKEN_IDS, Dialect, Speculation


@dataclass(frozen=True)
class Launches:
    baseline: tuple[str, ...]
    speculating: tuple[str, ...]
    command: list[str] | None  # An image's own, less its speculation, if it had any.
    head: Path | None  # Another checkpoint, which the user's own config names.


def launches(
    dialect: Dialect, tokens: int, arguments: Sequence[str], command: Sequence[str] = ()
) -> Launches:
    """A config in the arguments, or else in the image's command, keeps its other keys."""
    text = value_of([*command, *arguments], CONFIG) or "{}"
    try:
        options = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise BadInput(f"{CONFIG}: expected a JSON object, found {text[:80]}") from None
    for key in ("method", "num_speculative_tokens"):
        options.pop(key, None)
    plain = (*without(arguments, SPECULATING), TOKEN_IDS)
    flags = dialect.flags(Speculation("mtp", tokens, options=options))
    bare = without(command, SPECULATING)
    head = Path(str(options["model"])) if options.get("model") else None
    return Launches(plain, (*plain, *flags), None if bare == list(command) else bare, head)


def depth_of(checkpoint: Path | None, must_be_here: bool) -> int | None:
    """None for one that only the server can see."""
    if checkpoint is None and must_be_here:
        raise BadInput("The checkpoint has no MTP: it is the rehearsal's own", "Give --model DIR.")
    return mtp_depth(checkpoint) if checkpoint and (must_be_here or checkpoint.is_dir()) else None
