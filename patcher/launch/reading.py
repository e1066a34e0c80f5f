"""Read a launch from a script, an argv list, a Dockerfile or a computility-run.yaml."""

import json
import re
import shlex
import unicodedata
from dataclasses import replace
from pathlib import Path

import yaml

from patcher.errors import BadInput
from patcher.launch import documents
from patcher.launch.command import MAX_BYTES, Launch, gap
from patcher.launch.shell import Shell, from_argv
from patcher.textfiles import read_text

_CONTROL = re.compile(r"[\x00-\x08\x0e-\x19\x1b-\x1f]")
_LOOKALIKES = re.compile(r"[\u00a0\u200b\u2013\u2018\u201c\u3000]")
_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*$", re.M)
_HOSTED = re.compile(r"""(^|\{)[ \t]*["']?(command|concurrency)["']?[ \t]*:(\s|\[|\d)""", re.M)
_DOCKERFILE = re.compile(r"^[ \t]*(CMD|ENTRYPOINT|(?i:cmd|entrypoint)(?= +\[))[ \t]", re.M)
_ARGV = re.compile(r'\s*\[\s*"')


def read_launch(path: Path) -> Launch:
    """The kind of file is told from its content, since names such as `cmd.txt` say nothing."""
    source, text = str(path), read_text(path)
    if len(text) > MAX_BYTES:
        raise BadInput(f"{source}: larger than the limit of {MAX_BYTES >> 10} KiB for a launch")
    if _CONTROL.search(text):
        raise BadInput(f"{source}: expected text, found control characters", "Save it as UTF-8.")
    text = _FENCE.sub("", text.rstrip("\x1a"))  # Markdown's fences, and the end of a DOS file.
    try:
        return _read(text, source, is_yaml=path.suffix.lower() in (".yaml", ".yml"))
    except BadInput as error:
        if odd := _LOOKALIKES.search(text):  # Text that was pasted from a page often has these.
            line = text.count("\n", 0, odd.start()) + 1
            error.hint = f"Line {line} has a {unicodedata.name(odd[0]).lower()}; retype it."
        raise


def _read(text: str, source: str, *, is_yaml: bool) -> Launch:
    if _ARGV.match(text):
        return from_argv(_json_argv(text, source), {}, source)
    if not text.startswith("#!"):
        if is_yaml or _HOSTED.search(text):
            return _hosted(text, source)
        if _DOCKERFILE.search(text):
            return _dockerfile(text, source)
    shell = Shell(source)
    shell.follow_script(text)
    return shell.launch()


def _json_argv(text: str, source: str) -> list[str]:
    hint = 'Write it as ["python3", "-m", ...].'
    try:
        words = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{source}: the argv list is not JSON: {error}", hint) from None
    for number, word in enumerate(words, 1):
        if not isinstance(word, str) or "\0" in word:
            raise BadInput(f"{source}: item {number} of the argv list is not text", hint)
    return list(words)


def _dockerfile(text: str, source: str) -> Launch:
    text = re.sub(r"^[ \t]*(#.*)?\n", "", text, flags=re.M)
    shell, start = Shell(source), dict[str, list[str]]()
    for line in re.sub(r"\\[ \t]*\n", "", text).split("\n"):
        instruction, rest = [*line.split(maxsplit=1), "", ""][:2]
        match instruction.upper():
            case "FROM":
                shell, start = Shell(source), {}
            case "WORKDIR":
                shell.follow_script(f"cd {rest}")
            case "ARG" if "=" in rest:
                shell.follow_script(rest)
            case "ENV":
                old_form = re.fullmatch(r"(\w+)\s+(.*)", rest.strip())
                pairs = f"{old_form[1]}={shlex.quote(old_form[2])}" if old_form else rest
                shell.follow_script(f"export {pairs}")
            case "CMD" | "ENTRYPOINT" as name:
                start[name] = _json_argv(rest, source) if _ARGV.match(rest) else ["sh", "-c", rest]
    shell.follow_argv([*start.get("ENTRYPOINT", []), *start.get("CMD", [])])
    return shell.launch()


def _hosted(text: str, source: str) -> Launch:
    fields = documents.entries(documents.compose(text, source), source, "the file")
    environment, command = _environment(fields.get("env"), source), fields.get("command")
    if isinstance(command, yaml.SequenceNode):
        argv = [documents.scalar(item, source, "each item of `command`") for item in command.value]
    elif isinstance(command, yaml.ScalarNode):
        argv = ["sh", "-c", documents.scalar(command, source, "`command`")]
    else:
        raise documents.unexpected(command, source, "`command` to be a list of arguments")
    launch = from_argv(argv, environment, source)

    # No shell sees these words, but the platform may fill in variables of its own.
    variable = re.compile(r"\$[({]?([A-Za-z_]\w*)[)}]?")
    arguments = (variable.sub(lambda _: gap("a $VARIABLE"), word) for word in launch.arguments)
    concurrency = _concurrency(fields.get("concurrency"), source)
    return replace(launch, arguments=tuple(arguments), hosted=True, concurrency=concurrency)


def _environment(node: yaml.Node | None, source: str) -> dict[str, str]:
    if node is None or node.tag.endswith(":null"):
        return {}
    if not isinstance(node, yaml.SequenceNode):
        values = documents.entries(node, source, "`env`")
    else:
        values = {}
        for item in dict.fromkeys(node.value):  # An alias repeats a node.
            pair = documents.entries(item, source, "each item of `env`")
            name = documents.scalar(pair.get("name"), source, "the `name` of each item of `env`")
            values[name] = pair.get("value") or yaml.ScalarNode("", "")
    return {name: documents.scalar(value, source, name) for name, value in values.items()}


def _concurrency(node: yaml.Node | None, source: str) -> int | None:
    if node is None or node.tag.endswith(":null"):
        return None
    text = documents.scalar(node, source, "`concurrency`")
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        place = f"{source}:{node.start_mark.line + 1}"
        raise BadInput(f"{place}: expected `concurrency` to be a whole number above 0")
    return int(text)
