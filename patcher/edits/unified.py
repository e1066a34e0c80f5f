"""Read a unified diff, and refuse by name whatever in it would otherwise be passed over."""

import codecs
import re
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from patcher.edits.hunks import FileDiff, Hunk
from patcher.errors import BadInput
from patcher.textfiles import read_text

if TYPE_CHECKING:
    from unidiff import patch as parsed

_MAX_CHARACTERS = 8 * 1024 * 1024
_REMAKE = "Make it with `diff -ruN OLD NEW`, `git diff` or `git format-patch`."
_ONLY_EDITS = "An overlay edits and adds text files, and does nothing else. Take that part out."
# What Python, patch, editors and macOS leave beside a file.
_LITTER = r"(__pycache__(/.*)?|\._[^/\n]*|\.DS_Store|[^/\n]*\.(pyc|orig|rej|swp))$"
# The parser takes each of these for a comment.
_UNREAD = {
    rf"^Only in (?!.*(__pycache__|: {_LITTER})).*: ": "a file is named without its content",
    r"^\x1b\[[\d;]*m(diff|---) ": "it has a terminal's colours, which --color=never leaves out",
    r"^@@(?! -\d+(,\d+)? \+\d+(,\d+)? @@)": "expected a hunk's header, such as @@ -1,6 +1,7 @@",
}


class Entry(NamedTuple):
    names: tuple[str, ...]  # The new name, then the old one.
    diff: FileDiff
    refusal: str  # What it does that no overlay may, if anything.


def read_diff(path: Path) -> list[Entry]:
    from unidiff.errors import UnidiffParseError
    from unidiff.patch import PatchSet

    text = read_text(path, keep_line_ends=True)
    if len(text) > _MAX_CHARACTERS:
        raise BadInput(f"{path}: larger than the limit of {_MAX_CHARACTERS >> 20} MiB for a diff")
    text = text if "\n" in text else text.replace("\r", "\n")
    # A diff of a CRLF file that was itself saved with CRLF has two returns.
    text = re.sub(r"\r{1,2}\n", "\n", text).removesuffix("\n") + "\n"
    for pattern, problem in _UNREAD.items():
        if found := re.search(pattern, text, re.M):
            line = text.count("\n", 0, found.start()) + 1
            raise BadInput(f"{path}:{line}: {problem}", _REMAKE)
    try:
        files = PatchSet(text)
    except (UnidiffParseError, ValueError) as error:
        raise BadInput(f"{path}: not a unified diff: {str(error).strip()[:200]}", _REMAKE) from None
    lines = text.split("\n")
    entries = [_entry(path, file, lines) for file in files if not is_litter(_latest_name(file))]
    if not entries:
        raise BadInput(f"{path}: expected a unified diff, found no --- and +++ lines", _REMAKE)
    return entries


def is_litter(path: str) -> bool:
    return bool(re.search(f"(^|/){_LITTER}", path))


def require_allowed(path: Path, entry: Entry) -> None:
    if entry.refusal:
        raise BadInput(f"{path}: {entry.names[0]}: {entry.refusal}", _ONLY_EDITS)


def _entry(path: Path, file: "parsed.PatchedFile", lines: list[str]) -> Entry:
    names = tuple(_name(n) for n in (file.target_file, file.source_file) if n != "/dev/null")
    if not names or not all(name and name.isprintable() and len(name) < 1024 for name in names):
        raise BadInput(f"{path}:{file.diff_line_no}: expected the name of a file", _REMAKE)
    mode = 0o755 if file.target_mode == "100755" else 0o644
    hunks = tuple(_hunk(path, hunk, lines) for hunk in file if hunk.added or hunk.removed)
    return Entry(names, FileDiff(hunks, mode if file.is_added_file else None), _refusal(file))


def _latest_name(file: "parsed.PatchedFile") -> str:
    """The old one may be a backup's."""
    return _name(file.source_file if file.target_file == "/dev/null" else file.target_file)


def _refusal(file: "parsed.PatchedFile") -> str:
    if file.is_binary_file:
        return "it is a binary file"
    if file.is_symlink or file.is_submodule:
        return "it is a link or a submodule"
    if file.is_removed_file:
        return "the diff deletes or empties it"
    if re.search(r"^(rename|copy) from ", str(file.patch_info or ""), re.M):
        return "the diff renames or copies a file"
    if file.source_mode and file.source_mode != file.target_mode:
        return "the diff changes its mode, which `git -c core.fileMode=false diff` leaves out"
    return "" if file or file.is_added_file else "it has no hunk"


def _hunk(path: Path, hunk: "parsed.Hunk", text: list[str]) -> Hunk:
    lines: list[str] = []
    for line in hunk:
        if line.line_type == "\\" and lines:  # No newline at the end of the file.
            lines[-1] = lines[-1].removesuffix("\n")
        elif line.line_type in (" ", "-", "+"):
            lines.append(line.line_type + line.value)
    numbers = [line.diff_line_no for line in hunk if line.diff_line_no]
    header = numbers[0] - 1
    following = next(filter(None, text[numbers[-1] : numbers[-1] + 9]), "")
    if re.match(r"\+|-(?!-- |- ?$)| +\S", following):
        raise BadInput(f"{path}:{header}: the hunk has more lines than its header says", _REMAKE)
    if hunk.target_start > 1 and not any(line[0] == " " for line in lines):
        raise BadInput(
            f"{path}:{header}: the hunk has no context, so nothing shows where it belongs",
            "Make the diff without -U0.",
        )
    if hunk.target_start <= 1:  # A byte order mark is no part of a file's first line.
        lines = [line[0] + line[1:].removeprefix("\ufeff") for line in lines]
    return Hunk(f"{path.name}:{header}", max(hunk.target_start - 1, 0), tuple(lines))


def _name(text: str) -> str:
    if text.startswith('"'):  # As git writes unusual names, with C's escapes.
        escaped = text.strip('"').encode()
        text = codecs.decode(escaped, "unicode_escape", "replace")
        text = text.encode("latin-1", "replace").decode(errors="replace")
    # Pasting turns the tab before a date into spaces.
    return re.sub(r" +\d{4}-\d\d-\d\d \d.*", "", text[:2048]).strip().replace("\\", "/")
