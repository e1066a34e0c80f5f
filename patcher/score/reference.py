"""A live reference: what a real server accepted, between two snapshots of its metrics."""

import hashlib
from pathlib import Path
from typing import Literal

import msgspec

from patcher.errors import BadInput
from patcher.speculation.metrics import MetricsDelta, Snapshot
from patcher.textfiles import read_text


class Reference(msgspec.Struct, frozen=True):
    format: Literal[1]
    before_sha256: str
    after_sha256: str
    window: MetricsDelta

    @classmethod
    def of(cls, before: Snapshot, after: Snapshot, window: MetricsDelta) -> "Reference":
        return cls(1, sha256(before.text), sha256(after.text), window)

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def read_snapshot(path: Path) -> Snapshot:
    hint = "Save the server's /metrics page as it is."
    try:
        snapshot = Snapshot.parse(read_text(path, keep_line_ends=True))
    except ValueError as error:
        raise BadInput(f"{path}: not in Prometheus' format: {str(error)[:200]}", hint) from None
    if not snapshot.is_vllm:
        raise BadInput(f"{path}: expected metrics named vllm:..., found none", hint)
    return snapshot


def read_reference(path: Path) -> tuple[Reference, str]:
    """A stored reference, and the SHA-256 of its text."""
    text = read_text(path, keep_line_ends=True)
    try:
        return msgspec.json.decode(text, type=Reference), sha256(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(
            f"{path}: not a live reference of format 1: {error}",
            "Give the file of --save-reference, or a sweep's reference.json.",
        ) from None
