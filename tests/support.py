"""What tests of every part share."""

import hashlib
import json
import os
import shutil
import stat
from pathlib import Path

from click.testing import CliRunner

from patcher.cli import main
from patcher.rehearsal.sandbox import PYTHON_SITE, VENDOR_SITE

REPOSITORY = Path(__file__).parent.parent
VLLM = f"{VENDOR_SITE}/vllm"
TRANSFORMERS = f"{PYTHON_SITE}/transformers"


def patcher(*arguments, status=0, stdin=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def patcher_json(*arguments, status=0):
    return json.loads(patcher(*arguments, "--json", status=status).stdout)


def snapshot(root):
    """Every name under a root, with its mode and its bytes or link."""
    found = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            mode = path.lstat().st_mode
            if stat.S_ISREG(mode):
                content = hashlib.sha256(path.read_bytes()).hexdigest()
            else:
                content = os.readlink(path) if stat.S_ISLNK(mode) else None
            found[str(path.relative_to(root))] = (oct(mode), content)
    return found


def refused(root, *arguments, status=3):
    """The message of a command that must fail and write nothing."""
    before = snapshot(root)
    result = patcher(*arguments, "--root", root, status=status)
    assert snapshot(root) == before
    return result.stderr


def write(path, content):
    """Replaces the file, since a copied root shares its files with the original."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def replace_in(path, old, new):
    text = path.read_bytes().decode()
    assert old in text
    write(path, text.replace(old, new))


def copy_root(source, destination):
    return Path(shutil.copytree(source, destination, symlinks=True, copy_function=os.link))
