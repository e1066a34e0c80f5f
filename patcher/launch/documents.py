"""Read YAML as nodes, so that `0.90`, `no` and `010` stay as written and no alias is expanded."""

import re

import yaml

from patcher.errors import BadInput


def compose(text: str, source: str) -> yaml.Node | None:
    try:
        nodes: list[yaml.Node] = list(yaml.compose_all(text, yaml.SafeLoader))
    except RecursionError:
        raise BadInput(f"{source}: nested too deeply") from None
    except (yaml.YAMLError, ValueError) as error:
        # PyYAML's own message quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        problem = re.sub(r" '[^']{3,}'$", "", getattr(error, "problem", None) or "bad character")
        place = f"{source}:{mark.line + 1}" if mark else source
        raise BadInput(f"{place}: not YAML: {problem}", "Check its indents and quotes.") from None
    nodes = [node for node in nodes if node.value != ""]
    if len(nodes) > 1:
        raise BadInput(f"{source}: expected one YAML document, found {len(nodes)}")
    return nodes[0] if nodes else None


def entries(
    node: yaml.Node | None, source: str, what: str, *, unique: bool = True
) -> dict[str, yaml.Node]:
    if not isinstance(node, yaml.MappingNode):
        raise unexpected(node, source, f"{what} to be a mapping")
    found: dict[str, yaml.Node] = {}
    for key, value in node.value:
        name = scalar(key, source, f"a key of {what}")
        if unique and name in found:  # Readers differ on which of the two counts.
            raise BadInput(f"{source}:{key.start_mark.line + 1}: {what} has `{name}` twice")
        found[name] = value
    return found


def scalar(node: yaml.Node | None, source: str, what: str) -> str:
    if not isinstance(node, yaml.ScalarNode) or "\0" in node.value:
        raise unexpected(node, source, f"{what} to be text or a number")
    return str(node.value)


def unexpected(node: yaml.Node | None, source: str, expected: str) -> BadInput:
    if node is None:
        return BadInput(f"{source}: expected {expected}, found nothing")
    kinds: dict[type, str] = {yaml.MappingNode: "a mapping", yaml.SequenceNode: "a list"}
    return BadInput(
        f"{source}:{node.start_mark.line + 1}: expected {expected}, "
        f"found {kinds.get(type(node), 'other text')}",
        "Put JSON, and any value that holds `: `, in single quotes.",
    )
