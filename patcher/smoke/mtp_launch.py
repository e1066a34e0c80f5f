"""The two launches of `--mtp`, with and without speculation."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from patcher.argv import value_of, without
from patcher.errors import BadInput
from patcher.speculation.checkpoint import mtp_depth
from patcher.speculation.flags import CONFIG, SPECULATING, TOKEN_IDS, FlagSyntax, Speculation


@dataclass(frozen=True)
class Launches:
    baseline: tuple[str, ...]
    speculating: tuple[str, ...]
    command: list[str] | None  # The image's command without speculation, if it had any.
    head: Path | None  # Another checkpoint, which the user's own config names.


def launches(
    syntax: FlagSyntax, tokens: int, arguments: Sequence[str], command: Sequence[str] = ()
) -> Launches:
    """Both launches. A --speculative-config that is already given keeps its other keys."""
    text = value_of([*command, *arguments], CONFIG) or "{}"
    try:
        options = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        raise BadInput(f"{CONFIG}: expected a JSON object, found {text[:80]}") from None
    for key in ("method", "num_speculative_tokens"):
        options.pop(key, None)
    plain = (*without(arguments, SPECULATING), TOKEN_IDS)
    flags = syntax.flags(Speculation("mtp", tokens, options=options))
    bare = without(command, SPECULATING)
    head = Path(str(options["model"])) if options.get("model") else None
    return Launches(plain, (*plain, *flags), None if bare == list(command) else bare, head)


def depth_of(checkpoint: Path | None, must_be_here: bool) -> int | None:
    """The checkpoint's MTP depth, or None if only the server can see the checkpoint."""
    if checkpoint is None and must_be_here:
        raise BadInput("The checkpoint has no MTP: it is the rehearsal's own", "Give --model DIR.")
    return mtp_depth(checkpoint) if checkpoint and (must_be_here or checkpoint.is_dir()) else None
