"""`--config FILE`, spliced into the arguments as vLLM 0.6.3's FlexibleArgumentParser does it."""

import yaml

from patcher.errors import BadInput
from patcher.launch import documents
from patcher.launch.command import MAX_BYTES, Launch, gap, known
from patcher.launch.findings import Fault, LaunchCheck, quoted
from patcher.launch.places import Places

FLAG = "--config"
_UNREAD = gap(f"the file of {FLAG}")


def with_config(places: Places, check: LaunchCheck) -> list[str]:
    """The launch's arguments, with the flags of the file in place of `--config FILE`."""
    launch = places.launch
    arguments = list(launch.arguments)
    index = arguments.index(FLAG)
    rest = arguments[:index] + arguments[index + 2 :]
    with check.rule(launch.source, FLAG):
        if arguments.count(FLAG) > 1 or index + 1 == len(arguments):
            raise Fault(launch.source, FLAG, "one file", "none or several", "Give it once.")
        loaded = _load(places, known(arguments[index + 1]))
        # The file's flags go in after the first word, which `vllm serve` has the model in.
        if index == 0 or (index > 1 and _is_cut_off(arguments[0], arguments[1])):
            hint = "Write `vllm serve MODEL --config FILE`, or put --model=DIR first."
            found = "it first" if index == 0 else "a flag whose value it would cut off"
            raise Fault(launch.source, FLAG, "one complete argument to come first", found, hint)
        rest[1:1] = loaded
        return rest
    return [*rest, _UNREAD] if not check.faults else rest


def unread(launch: Launch) -> list[str]:
    """Later releases each read the file in their own way, so it may stand for any flags."""
    arguments = list(launch.arguments)
    index = arguments.index(FLAG)
    return [*arguments[:index], *arguments[index + 2 :], _UNREAD]


def _is_cut_off(first: str, second: str) -> bool:
    return first.startswith("-") and "=" not in first and not second.startswith("-")


def _load(places: Places, path: str) -> list[str]:
    source = places.launch.source
    if not path.endswith((".yaml", ".yml")):
        raise Fault(source, FLAG, "a .yaml or .yml file", quoted(path), "Rename the file.")
    text = places.read(FLAG, path)
    expected, hint = "a flat mapping of flags", "Write one `flag: value` on each line."
    if len(text) > MAX_BYTES:
        raise Fault(path, FLAG, expected, f"more than the limit of {MAX_BYTES >> 10} KiB", hint)
    try:
        fields = documents.entries(documents.compose(text, path), path, "the file", unique=False)
    except BadInput as error:
        raise Fault(path, FLAG, expected, f"otherwise ({error.message})", hint) from None
    words = []
    constructor = yaml.SafeLoader("")
    for key, node in fields.items():
        try:
            # vLLM passes on str() of what YAML makes of a value, so here `no` does become False.
            is_scalar = isinstance(node, yaml.ScalarNode)
            value = constructor.construct_object(node) if is_scalar else "[...]"
        except (yaml.YAMLError, ValueError, KeyError, AttributeError):
            raise Fault(path, f"--{key}", "a plain value", "one YAML can't read", hint) from None
        words += [f"--{key}", str(value)]
    return words
