"""The tool and reasoning parsers, and the chat template whose output they must read."""

import re
from typing import NamedTuple

from patcher.launch.findings import (
    Fault,
    Irrelevant,
    LaunchCheck,
    Risk,
    listed,
    quoted,
)
from patcher.launch.model import read_bytes, read_json
from patcher.launch.situation import Situation
from patcher.syntax.names import strings
from patcher.syntax.patterns import Pattern
from patcher.syntax.source import BadSource, parse
from patcher.tree import abilities, layout
from patcher.tree.modules import Unknowable

_PARSER, _AUTO, _PLUGIN = "--tool-call-parser", "--enable-auto-tool-choice", "--tool-parser-plugin"
_TEMPLATE, _REASONING, _SWITCH = "--chat-template", "--reasoning-parser", "--enable-reasoning"

_XML, _JSON = "XML tool calls (<function=NAME>)", "JSON inside <tool_call>"
_READS = {"qwen3_coder": _XML, "qwen3_xml": _XML, "hermes": _JSON}
_OTHER_FORMATS = ("mistral", "llama3_json", "internlm")


class _Template(NamedTuple):
    file: str
    text: str


def check_parsers(case: Situation) -> LaunchCheck:
    check = LaunchCheck("launch-parsers", "parser and template settings hold")
    for subject, rule in (
        (_PARSER, _registered),
        (_AUTO, _paired),
        (_REASONING, _reasons),
        (_TEMPLATE, _template_exists),
    ):
        with check.rule(case.source, subject):
            rule(case)
    return check


def check_template(case: Situation) -> LaunchCheck:
    check = LaunchCheck("model-template", "parsers fit the chat template")
    template = None
    with check.rule(case.source, "the chat template"):
        template = _template(case)
        raise Irrelevant  # Only the parsers are counted.
    if template:
        for subject, rule in ((_PARSER, _fits_tool_parser), (_REASONING, _fits_reasoning)):
            with check.rule(template.file, subject):
                rule(case, template)
    return check


def _registered(case: Situation) -> None:
    name = case.options[_PARSER]
    plugin = case.options[_PLUGIN] if _PLUGIN in case.options.given else None
    if not name and not plugin:
        raise Irrelevant
    added = _plugin_parsers(case, plugin) if plugin else []
    names = sorted({*abilities.tool_parsers(case.vllm), *added})
    if not name or name in names:
        return
    if case.options[_PLUGIN] and not added:
        raise Unknowable("the plugin's source doesn't show which names it registers")
    case.unless_plugins_add("more parsers")
    hint = "`patcher apply` adds it." if _READS.get(name) == _XML else "Choose one of those."
    expected = f"a registered parser ({listed(names) or 'there are none'})"
    raise Fault(case.source, _PARSER, expected, quoted(name), hint)


def _plugin_parsers(case: Situation, path: str) -> list[str]:
    try:
        syntax = parse(case.places.read(_PLUGIN, path).encode(), path)
    except BadSource as error:
        found = error.message.partition("\n")[0]
        raise Fault(case.source, _PLUGIN, "Python", found, "Correct the plugin.") from None
    registrations = Pattern("(...).register_module(...)").find(syntax)
    return [name for found in registrations for name in strings(found.node)]


def _paired(case: Situation) -> None:
    auto, parser = case.options[_AUTO], case.options[_PARSER]
    if auto and not parser:
        found = "none, so the server won't start"
        raise Fault(case.source, _AUTO, f"a {_PARSER}", found, f"Add {_PARSER} qwen3_coder.")
    if parser and not auto:
        found = "none, so the parser is never used and tool_choice auto is refused"
        raise Risk(case.source, _PARSER, f"{_AUTO} with it", found, f"Add {_AUTO}.")
    if not auto:
        raise Irrelevant


def _reasons(case: Situation) -> None:
    """Before 0.7, the flag is ours or a vendor's, and its own choices say what it takes."""
    if not layout.REASONING_PARSERS.find(case.vllm) or not (name := case.options[_REASONING]):
        raise Irrelevant
    if name not in (names := abilities.reasoning_parsers(case.vllm)):
        if f"{_REASONING}-plugin" in case.options.given:
            raise Unknowable("the reasoning parser's plugin is not read")
        case.unless_plugins_add("more parsers")
        hint = "`patcher apply` adds it." if name == "qwen3" else "Choose one of those."
        expected = f"a registered parser ({listed(names)})"
        raise Fault(case.source, _REASONING, expected, quoted(name), hint)
    flags = layout.SERVER_FLAGS.find(case.vllm) or ""
    has_switch = case.vllm.holds(flags, "args.enable_reasoning", "validate_parsed_serve_args")
    is_ours = name == "qwen3" and re.search(
        b"needing_no_switch|taking_qwen3", case.vllm.read(flags)
    )
    if has_switch and not is_ours and _SWITCH not in case.options.given:
        found = "none, so the parser is never used"
        raise Risk(case.source, _REASONING, f"{_SWITCH} with it", found, f"Add {_SWITCH}.")


def _template_exists(case: Situation) -> None:
    if _given_template(case) is None:
        raise Irrelevant


def _given_template(case: Situation) -> _Template | None:
    value = case.options[_TEMPLATE]
    if value is None:
        return None
    if any(character in value for character in "{}\n"):  # How vLLM tells a template from a path.
        return _Template(case.source, value)
    if "/" not in value and case.vllm.has(f"transformers_utils/chat_templates/{value}"):
        raise Unknowable("the name may be that of one of vLLM's own templates")
    return _Template(value, case.places.read(_TEMPLATE, value))


def _template(case: Situation) -> _Template:
    """The one that the server would use, without its comments."""
    try:
        template = _given_template(case) or _models_template(case)
    except Fault as fault:
        if fault.finding.flag == _TEMPLATE and fault.finding.file == case.source:
            raise Unknowable(f"the file of {_TEMPLATE} is missing") from None
        raise
    return template._replace(text=re.sub(r"\{#.*?(#\}|\Z)", "", template.text, flags=re.S))


def _models_template(case: Situation) -> _Template:
    folder = case.tokenizer_folder
    separate, config = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if separate.exists():
        return _Template(str(separate), read_bytes(separate).decode(errors="replace"))
    text = read_json(config).get("chat_template") if config.exists() else None
    if isinstance(text, list):
        named = {str(it.get("name")): it.get("template") for it in text if isinstance(it, dict)}
        text = named.get("tool_use") or named.get("default")
    if not text or not isinstance(text, str):
        raise Fault(
            str(folder),
            _TEMPLATE,
            "a chat template in chat_template.jinja or tokenizer_config.json",
            "none, so every chat request is refused",
            f"Download the model's chat_template.jinja, or pass {_TEMPLATE} FILE.",
        )
    return _Template(str(config), text)


def _fits_tool_parser(case: Situation, template: _Template) -> None:
    parser = case.options[_PARSER]
    if not parser:
        raise Irrelevant
    is_xml = "<function=" in template.text and "<parameter=" in template.text
    writes = _XML if is_xml else _JSON if "<tool_call>" in template.text else None
    if parser not in _READS and not (writes and parser in _OTHER_FORMATS):
        raise Unknowable(f"the format that {parser} reads is not known here")
    if _READS.get(parser) != writes:
        better = next((name for name, reads in _READS.items() if reads == writes), None)
        raise Fault(
            template.file,
            f"{_PARSER} {parser}",
            f"a template that asks for {_READS.get(parser, 'the format of that parser')}",
            writes or "no tool calls of that kind",
            f"Use {_PARSER} {better}." if better else f"Pass a {_TEMPLATE} that offers tools.",
        )


def _fits_reasoning(case: Situation, template: _Template) -> None:
    parser = case.options[_REASONING]
    thinks = "<think>" in template.text or "</think>" in template.text
    if parser and not thinks:
        hint = f"Leave out {_REASONING}, or use the template of a model that thinks."
        raise Fault(template.file, _REASONING, "a template with <think> tags", "none", hint)
    if thinks and not parser:
        found = "none, so any thinking is returned as part of the answer"
        expected = "a parser for the template's <think> tags"
        raise Risk(template.file, _REASONING, expected, found, f"Add {_REASONING} qwen3.")
    if not parser:
        raise Irrelevant
