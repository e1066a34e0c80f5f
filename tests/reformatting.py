"""Ways in which a vendor's formatter or editor changes a file and not its meaning."""

import ast
import subprocess
import sys


def reformat(source, draw):
    """`draw` is a random.Random."""
    text = source.decode("utf-8-sig").replace("\r\n", "\n")
    text = draw.choice([_unparsed, _ruffed, _ruffed])(text, draw)
    text = _commented(text, draw)
    text = text.rstrip("\n") if draw.random() < 0.3 else text
    text = text.replace("\n", draw.choice(["\n", "\r\n"]))
    return text.encode(draw.choice(["utf-8", "utf-8", "utf-8-sig"]))


def meaning(source):
    """The syntax tree, apart from the whitespace that formatters change inside docstrings."""
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Expr) and isinstance(getattr(node.value, "value", None), str):
            node.value = ast.Constant("".join(node.value.value.split()))
    return ast.dump(tree)


def _unparsed(text, draw):
    return ast.unparse(ast.parse(text)) + "\n"


def _ruffed(text, draw):
    options = [
        f"line-length = {draw.choice([30, 60, 200])}",
        f"indent-width = {draw.choice([2, 4, 8])}",
        f"format.quote-style = '{draw.choice(['single', 'double'])}'",
        f"format.indent-style = '{draw.choice(['tab', 'space'])}'",
    ]
    command = [sys.executable, "-m", "ruff", "format", "--isolated", "-"]
    command += [f"--config={option}" for option in options]
    return subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout


def _commented(text, draw):
    """Comments that look like code are what fools a text anchor."""
    lines = text.split("\n")
    simple = (n for n in ast.walk(ast.parse(text)) if isinstance(n, ast.Return | ast.Assign))
    for number in sorted({node.lineno for node in simple if draw.random() < 0.3}, reverse=True):
        lines.insert(number - 1, f"\n# {lines[number - 1].strip()}")
    return "\n".join(lines)
