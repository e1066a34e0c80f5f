"""Find a PYTHONPATH that only a shell's start-up file sets. A container's command reads none."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from patcher.launch import Finding, Launch, LaunchCheck
from patcher.launch.command import MAX_BYTES, has_gap
from patcher.patching.detect import detect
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
_SETTING = re.compile(r"^[^#\n]*?\bPYTHONPATH\+?=", re.M)
_SOURCING = re.compile(r"(?:^|[;&]|\bthen)\s*(?:source|\.)\s+['\"]?([^\s;'\"]+)", re.M)
_LOGIN = re.compile(r"--login|-[a-z]*[li][a-z]*")


def check_search_path(
    launch: Launch, argv: Sequence[str], files: Filesystem, check: LaunchCheck
) -> None:
    """`argv` is the entry point and the command that lead to `launch`."""
    given = launch.environment.get("PYTHONPATH", "").split(":")
    reached = [folder for folder in given if folder.startswith("/") and not has_gap(folder)]
    installed = detect(files).installed("vllm")
    searched = [*reached, launch.directory or "/"]
    if any(_is_in_a_site(it, files) or _leads_to(it, searched, files) for it in installed):
        return
    if _reads_profiles(argv, launch, files):
        return
    for file, script in _profiles(files):
        for vllm in installed:
            if _SETTING.search(script) and _names(script, vllm, files):
                home = posixpath.dirname(vllm.reached_as[0])
                expected = f"{home} in it, since vLLM is there"
                found = f"that only {file} sets it, which the command never reads"
                hint = (
                    f'Add PYTHONPATH = "{":".join([home, *reached])}" to the recipe\'s '
                    "[environment], with whatever else that file exports."
                )
                check.faults.append(Finding(launch.source, "PYTHONPATH", expected, found, hint))
                return


def _profiles(files: Filesystem) -> Iterator[tuple[str, str]]:
    """Each start-up file and each file that it sources, with its text."""
    for profile in (path for pattern in _PROFILES for path in files.glob(pattern)):
        for file in (profile, *_SOURCING.findall(_text(profile, files))):
            yield file, _text(file, files)


def _is_in_a_site(vllm: Installation, files: Filesystem) -> bool:
    """Whether some interpreter finds this vLLM with no PYTHONPATH."""
    prefix, site, _ = vllm.home.partition("/lib")
    has_python = prefix in ("/usr", "/usr/local") or any(files.glob(f"{prefix}/bin/python*"))
    is_sdks = vllm.home.endswith("/python3/dist-packages") and prefix != "/usr"
    return bool(site) and has_python and not is_sdks


def _names(script: str, vllm: Installation, files: Filesystem) -> bool:
    """Whether the script names vLLM's folder, even as in $SDK/lib64/python3/dist-packages."""
    paths = [word.rstrip("/") for word in re.findall(r"/[\w./+-]{1,200}", script)]
    tails = tuple(path for path in paths if path.count("/") > 1)
    homes = map(posixpath.dirname, (vllm.path, *vllm.reached_as))
    return any(home.endswith(tails) for home in homes) or _leads_to(vllm, paths, files)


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
    """The text of a script in the image. Empty for a binary or a missing file."""
    try:
        real = files.find(path) if path.startswith("/") else None
    except (OSError, ValueError):  # The path may be any word of a command.
        return ""
    if real is None:
        return ""
    with files.open(real) as stream:
        data = stream.read(MAX_BYTES)
    return "" if b"\0" in data else data.decode(errors="replace")
