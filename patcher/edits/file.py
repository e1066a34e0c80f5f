"""All the changes to one file: its diffs in turn, then its structural edits on their result."""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from patcher.edits.base import Edit, Mismatch, State
from patcher.edits.hunks import FileDiff, Placed, apply_hunks, follow, moved_lines
from patcher.edits.rewrite import edit_source
from patcher.syntax.outline import children
from patcher.syntax.source import BadSource, parse, plain_lines

Change = Edit | FileDiff


class Proof(NamedTuple):
    """What the file holds once a change is in place: a pattern, or a hunk's very lines."""

    change: Change
    code: str
    within: str = ""
    verbatim: bool = False


class Changed(NamedTuple):
    source: bytes
    proofs: list[Proof]
    mismatches: list[tuple[Change, str]]
    made: list[Change]  # The changes that were not present already.


def change_file(source: bytes, changes: Sequence[Change], path: str) -> Changed:
    edits = [change for change in changes if isinstance(change, Edit)]
    result, mismatches = source, list[tuple[Change, str]]()
    hunks: list[tuple[FileDiff, Placed]] = []
    imports: dict[str, FileDiff] = {}
    made: list[Change] = []
    for diff in (change for change in changes if isinstance(change, FileDiff)):
        try:
            patched, placed = apply_hunks(result, diff.hunks)
        except Mismatch as mismatch:
            mismatches.append((diff, str(mismatch)))
            continue
        moves = moved_lines(result, patched) if hunks else {}
        hunks = [(d, follow(old, moves)) for d, old in hunks] + [(diff, new) for new in placed]
        imports |= dict.fromkeys(_imports(patched, path) - _imports(result, path), diff)
        made += [diff] if patched != result else []
        result = patched

    if hunks and result != source and any(getattr(edit, "line", 0) for edit in edits):
        clash = Mismatch("a file for diffs alone", "an edit that goes by its line numbers")
        mismatches.append((hunks[0][0], str(clash)))
    elif edits:
        edited, outcomes = edit_source(result, edits, path)
        mismatches += [(edit, why) for edit, state, why in outcomes if state is State.MISMATCH]
        made += [edit for edit, state, _ in outcomes if state is State.APPLICABLE]
        moves = moved_lines(result, edited) if hunks else {}
        mismatches += [
            (diff, str(Mismatch(placed.hunk, "that another edit changes the lines that it adds")))
            for diff, placed in hunks
            if not moves.keys() >= set(placed.added)
        ]
        result, hunks = edited, [(diff, follow(placed, moves)) for diff, placed in hunks]

    proofs = [Proof(edit, edit.proof.code, edit.proof.within) for edit in edits]
    if hunks:
        lines = plain_lines(result)
        proofs += [
            Proof(diff, "".join(lines[n] for n in placed.lines), verbatim=True)
            for diff, placed in hunks
            if placed.lines
        ]
        # A diff's imports are recorded as patterns too, so that `verify` follows each.
        lasting = sorted(imports.keys() & _imports(result, path))
        proofs += [Proof(imports[code], code) for code in lasting]
    return Changed(result, proofs, mismatches, made)


def _imports(source: bytes, path: str) -> set[str]:
    """Each name that the file imports come what may, as a statement of its own."""
    if path.endswith(".py"):
        with contextlib.suppress(BadSource):  # The check of syntax reports it.
            return set(_unconditional_imports(parse(source, path)))
    return set()


def _unconditional_imports(scope: ast.AST) -> Iterator[str]:
    for node in children(scope):
        if isinstance(node, ast.Import):
            yield from (ast.unparse(ast.Import([name])) for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (
                ast.unparse(ast.ImportFrom(node.module, [name], node.level)) for name in node.names
            )
        elif not isinstance(node, ast.If | ast.Try):
            yield from _unconditional_imports(node)
