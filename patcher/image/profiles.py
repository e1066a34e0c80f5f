"""Find a PYTHONPATH that only a shell's start-up file sets. A container's command reads none."""

import posixpath
import re
from collections.abc import Sequence

from patcher.engine.detect import detect
from patcher.launch import Finding, Launch, LaunchCheck
from patcher.launch.command import MAX_BYTES, has_gap
from patcher.tree.filesystem import Filesystem, Kind
from patcher.tree.installation import Installation

_PROFILES = (
    *("/etc/profile", "/etc/profile.d/*", "/etc/bash.bashrc", "/etc/bashrc", "/etc/environment"),
    *(
        f"{home}/.{name}"
        for home in ("/root", "/home/*")
        for name in ("bashrc", "bash_profile", "bash_login", "profile", "zshrc")
    ),
)
_SETTING = re.compile(r"^[^#\n]*?\bPYTHONPATH\+?=(.*)", re.M)
_SOURCING = re.compile(r"(?:^|[;&]|\bthen)\s*(?:source|\.)\s+['\"]?([^\s;'\"]+)", re.M)
_LOGIN = re.compile(r"--login|-[a-z]*[li][a-z]*")


def check_search_path(
    launch: Launch, argv: Sequence[str], files: Filesystem, check: LaunchCheck
) -> None:
    """`argv` is the entry point and the command that lead to `launch`."""
    given = launch.environment.get("PYTHONPATH", "")
    if _reads_profiles(argv, launch, files):
        return
    reached = [it for it in given.split(":") if it.startswith("/") and not has_gap(it)]
    installed = detect(files).installed("vllm")
    if any(_leads_to(vllm, [*reached, launch.directory or "/"], files) for vllm in installed):
        return
    for profile in (path for pattern in _PROFILES for path in files.glob(pattern)):
        for file in (profile, *_SOURCING.findall(_text(profile, files))):
            settings = _SETTING.findall(_text(file, files))
            if settings and (home := _named(installed, _text(file, files), files)):
                value = ":".join(dict.fromkeys([home, *reached]))
                check.faults.append(
                    Finding(
                        launch.source,
                        "PYTHONPATH",
                        f"{home} in it, since vLLM is there",
                        f"that only {file} sets it, which the command never reads",
                        f'Add PYTHONPATH = "{value}" to the recipe\'s [environment], with whatever '
                        f"else that file exports. Or name a script that sets them as its `source`.",
                    )
                )
                return


def _named(installed: Sequence[Installation], script: str, files: Filesystem) -> str | None:
    """The folder of a vLLM that Python finds only through the PYTHONPATH of that script."""
    words = re.findall(r"/[\w./+-]*", script)
    for vllm in installed:
        home = posixpath.dirname(vllm.reached_as[0])
        prefix = home.partition("/lib")[0]
        if vllm.editable_by or any(files.glob(f"{prefix}/bin/python*")):
            return None  # A site of its interpreter's own.
        # The setting may be built on a variable, as in $SDK/lib64/python3/dist-packages.
        tails = [word.rstrip("/") for word in words if word.rstrip("/").count("/") > 1]
        names = [posixpath.dirname(path) for path in (vllm.path, *vllm.reached_as)]
        if _leads_to(vllm, words, files) or any(n.endswith(tuple(tails)) for n in names):
            return home
    return None


def _leads_to(vllm: Installation, folders: Sequence[str], files: Filesystem) -> bool:
    return any(files.find(f"{folder}/vllm", Kind.FOLDER) == vllm.path for folder in folders)


def _reads_profiles(argv: Sequence[str], launch: Launch, files: Filesystem) -> bool:
    """Whether a login shell or a sourced file comes first, which may set anything."""
    is_shell = posixpath.basename(argv[0]) in ("sh", "bash", "zsh")
    if is_shell and ("BASH_ENV" in launch.environment or any(map(_LOGIN.fullmatch, argv[1:3]))):
        return True
    scripts = [_text(posixpath.join(launch.directory or "/", word), files) for word in argv[:2]]
    return any(map(_SOURCING.search, (*argv, *scripts)))


def _text(path: str, files: Filesystem) -> str:
    """That of a script. A program's is empty."""
    try:
        real = files.find(path) if path.startswith("/") else None
    except (OSError, ValueError):  # The path may be any word of a command.
        return ""
    if real is None:
        return ""
    with files.open(real) as stream:
        data = stream.read(MAX_BYTES)
    return "" if b"\0" in data else data.decode(errors="replace")
