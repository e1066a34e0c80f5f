"""Speed-up against acceptance, a line for each number of drafts, as an SVG."""

import math
from typing import Any

_COLOURS = ("#0072b2", "#009e73", "#e69f00", "#cc79a7")
_LEFT, _TOP, _WIDTH, _HEIGHT = 60, 20, 480, 300


def plot(points: list[dict[str, Any]]) -> str:
    highest: float = math.ceil(2 * max(point["speed-up"] for point in points)) / 2

    def x(acceptance: float) -> float:
        return round(_LEFT + acceptance * _WIDTH, 1)

    def y(speedup: float) -> float:
        return round(_TOP + _HEIGHT * (1 - speedup / highest), 1)

    def label(across: float, down: float, text: str, anchor: str, colour: str = "#333") -> str:
        return f'<text x="{across}" y="{down}" text-anchor="{anchor}" fill="{colour}">{text}</text>'

    parts = [label(x(0.5), y(0) + 44, "Chance that a draft is right, at each position", "middle")]
    parts += [label(x(n / 5), y(0) + 20, f"{20 * n}%", "middle") for n in range(6)]
    for level in (n / 2 for n in range(int(2 * highest) + 1)):
        colour = "#333" if level == 1 else "#ddd"
        parts.append(f'<path d="M{x(0)} {y(level)}H{x(1)}" stroke="{colour}"/>')
        parts.append(label(x(0) - 8, y(level) + 4, f"{level:g}&#215;", "end"))
    for drafts, colour in enumerate(_COLOURS, 1):
        line = [(x(p["acceptance"]), y(p["speed-up"])) for p in points if p["drafts"] == drafts]
        corners = " ".join(f"{across},{down}" for across, down in line)
        parts.append(
            f'<polyline points="{corners}" fill="none" stroke="{colour}" stroke-width="2"/>'
        )
        parts += [f'<circle cx="{a}" cy="{b}" r="3" fill="{colour}"/>' for a, b in line]
        parts.append(label(line[-1][0] + 10, line[-1][1] + 4, f"K = {drafts}", "start", colour))
    return "\n".join(
        [
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 610 380" width="610" '
            'font-family="sans-serif" font-size="13">',
            "<title>Tokens a second with MTP, over the same without</title>",
            '<rect width="610" height="380" fill="white"/>',
            *parts,
            "</svg>\n",
        ]
    )
