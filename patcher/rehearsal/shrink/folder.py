"""The files of a model's folder, other than its weights."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from patcher.errors import BadInput
from patcher.progress import Progress
from patcher.textfiles import read_text

TEMPLATE = "chat_template.jinja"
CONFIGS = ("config.json", "generation_config.json")
_TOKENIZER = (
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"),
    *("special_tokens_map.json", "added_tokens.json"),
)
IMAGE_PROCESSOR = "preprocessor_config.json"
PROCESSORS = (IMAGE_PROCESSOR, "processor_config.json", "video_preprocessor_config.json")
_LFS_POINTER = "version https://git-lfs"


@dataclass
class Folder:
    documents: dict[str, dict[str, Any]] = field(default_factory=dict)  # The JSON files.
    texts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, source: Path, progress: Progress) -> "Folder":
        folder = cls()
        remote_code = sorted(path.name for path in source.glob("*.py"))
        for name in (*CONFIGS, TEMPLATE, *_TOKENIZER, *PROCESSORS, *remote_code):
            if not (path := source / name).is_file():
                continue
            text = read_text(path)
            if text.startswith(_LFS_POINTER):
                # A clone without its large files is the usual way to get a folder without weights.
                if name not in _TOKENIZER:
                    hint = "Run `git lfs pull` in the model's folder."
                    raise BadInput(f"{path}: expected its content, found a Git LFS pointer", hint)
                progress(f"{path} is a Git LFS pointer, and is left out")
            elif path.suffix == ".json":
                folder.documents[name] = _json_object(text, path)
            else:
                folder.texts[name] = text
        return folder

    @property
    def has_tokenizer(self) -> bool:
        in_parts = "vocab.json" in self.documents and "merges.txt" in self.texts
        return in_parts or "tokenizer.json" in self.documents

    def write(self, destination: Path) -> None:
        destination.mkdir(parents=True, exist_ok=True)
        encoded = {name: json.dumps(document) for name, document in self.documents.items()}
        for name, text in {**encoded, **self.texts}.items():
            (destination / name).write_text(text, encoding="utf-8")


def _json_object(text: str, path: Path) -> dict[str, Any]:
    hint = "Mend it, or download it again."
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        problem = "nested too deeply" if isinstance(error, RecursionError) else error
        raise BadInput(f"{path}: not JSON: {problem}", hint) from None
    if not isinstance(document, dict):
        raise BadInput(f"{path}: expected a JSON object, found {text.strip()[:40]!r}", hint)
    return document
