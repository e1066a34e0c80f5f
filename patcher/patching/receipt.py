"""The record of a patch. It lives in the root, with the saved originals, and names no host path."""

import hashlib
import posixpath
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from patcher.errors import DoesNotFit
from patcher.targets import Target, load_target, target_from, usable_targets
from patcher.tree.filesystem import File, Filesystem

FORMAT = 2
STATE = "/.patcher"
RECEIPT = f"{STATE}/receipt.json"
ORIGINALS = f"{STATE}/originals"

RootPath = Annotated[str, msgspec.Meta(pattern=r"^(/(?!\.\.?(/|$))[^/\x00]+)+$")]
Action = Literal["edited", "added", "removed", "unchanged"]
OverlayState = Literal["applied", "needless", "skipped", "withheld"]


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    pass


class OverlayRecord(_Record, frozen=True):
    name: str
    state: OverlayState
    reason: str = ""
    mends: tuple[str, ...] = ()


class InstallationRecord(_Record, frozen=True):
    package: str
    path: RootPath
    version: str | None
    overlays: tuple[OverlayRecord, ...]

    @property
    def applied(self) -> set[str]:
        return {overlay.name for overlay in self.overlays if overlay.state == "applied"}


class EditRecord(_Record, frozen=True):
    """Enough to check an edit without its overlay, which may be gone or newer by then."""

    overlay: str
    code: str
    within: str = ""
    leads_to: str = ""
    verbatim: bool = False  # `code` is then a hunk's lines, and no pattern. Format 2.


class Original(_Record, frozen=True):
    sha256: str
    mode: Annotated[int, msgspec.Meta(ge=0, le=0o7777)]


class FileRecord(_Record, frozen=True):
    path: RootPath
    action: Action
    installation: RootPath
    module: str = ""
    sha256: str | None = None
    original: Original | None = None
    edits: tuple[EditRecord, ...] = ()
    guarded: bool = False


class ProtectedRecord(_Record, frozen=True):
    path: RootPath
    kind: Literal["sealed", "guarded"]
    sha256: str | None


class Receipt(_Record, frozen=True):
    format: int
    patcher: str
    target: str
    installations: tuple[InstallationRecord, ...]
    files: tuple[FileRecord, ...]
    folders: tuple[RootPath, ...]
    protected: tuple[ProtectedRecord, ...]
    target_document: dict[str, Any] | None = None  # The file of a user's own target. Format 2.
    checksum: str = ""

    def in_oldest_format(self) -> "Receipt":
        """A receipt that needs nothing of a later format stays open to earlier releases."""
        has_hunks = any(edit.verbatim for record in self.files for edit in record.edits)
        return msgspec.structs.replace(self, format=2 if has_hunks or self.target_document else 1)

    def its_target(self) -> Target:
        """A user's own is kept here, so its folder or package need not be."""
        if self.target_document:
            return target_from(self.target_document, self.target, Path(RECEIPT))
        return usable_targets().get(self.target) or load_target(self.target)

    @property
    def applied(self) -> set[str]:
        return {name for found in self.installations for name in found.applied}

    @property
    def extras(self) -> list[str]:
        """The files that a recipe added. They are part of no installation."""
        return [record.path for record in self.files if record.installation == STATE]


class DamagedReceipt(DoesNotFit):
    def __init__(self, path: str, problem: str) -> None:
        super().__init__(
            f"The receipt is damaged: {path} {problem}",
            f"Restore {STATE} from a copy of this root, or start again from the vendor's image. "
            f"The vendor's files are kept under {ORIGINALS}, by their paths.",
        )


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def saved_path(path: str) -> str:
    return f"{ORIGINALS}{path}.orig"


def encode(receipt: Receipt) -> bytes:
    sealed = msgspec.structs.replace(receipt, checksum=_checksum(msgspec.to_builtins(receipt)))
    return msgspec.json.format(msgspec.json.encode(sealed), indent=1) + b"\n"


def read_receipt(files: Filesystem) -> Receipt | None:
    file = files.load(RECEIPT)
    if file is None:
        if files.entry(RECEIPT) or any(path.endswith(".orig") for path in files.walk(ORIGINALS)):
            raise DamagedReceipt(RECEIPT, "is missing, or is not a file")
        return None
    try:
        fields = msgspec.json.decode(file.data.removeprefix(b"\xef\xbb\xbf"), type=dict)
        written_in = fields.get("format")
        if isinstance(written_in, int) and written_in > FORMAT:
            raise DoesNotFit(
                f"{RECEIPT} has format {written_in}, and this patcher reads up to {FORMAT}",
                "Use the release that patched this root, or a later one.",
            )
        receipt = msgspec.convert(fields, Receipt)
    except (ValueError, RecursionError) as error:
        raise DamagedReceipt(RECEIPT, f"can't be read: {error}") from None
    if receipt.checksum != _checksum(fields):
        raise DamagedReceipt(RECEIPT, "doesn't match its checksum")
    return receipt


def read_original(files: Filesystem, path: str, original: Original) -> File:
    saved = files.load(saved_path(path))
    if saved is None or sha256(saved.data) != original.sha256:
        raise DamagedReceipt(saved_path(path), "has changed" if saved else "is missing")
    return saved._replace(mode=original.mode)


def parents(path: str) -> list[str]:
    """The folders above a path, outermost first, without the root."""
    folder = posixpath.dirname(path)
    return [*parents(folder), folder] if folder != "/" else []


def _checksum(fields: dict[str, object]) -> str:
    content = {key: value for key, value in fields.items() if key != "checksum"}
    return sha256(msgspec.json.encode(content, order="sorted"))
