"""Draws docs/chart.svg from the tables of published traffic in docs/figures.md: python3 benches/chart.py

Each panel is one table. Its bars are the first number of the two columns that follow a row's name.
"""

import re
from dataclasses import dataclass
from html import escape
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"
WIDTH, LABELS, LONGEST_BAR, BAR = 760, 250, 440, 13
PEER_COLOUR, OUR_COLOUR = "#9aa4af", "#1f6feb"


@dataclass
class Panel:
    heading: str
    measure: str
    peer: str
    unit: str


PANELS = [
    Panel("A hang", "mean wait for an answer", "a tuned timeout, then the backup", " s"),
    Panel("A slow model", "answers that come from the backup", "a tuned timeout, then the backup", "%"),
    Panel("A rate limit", "calls for each request", "exponential backoff", ""),
]


def rows_under(heading: str) -> list[tuple[str, list[str]]]:
    """Each row's name, and its figures for the peer and for us."""
    section = (DOCS / "figures.md").read_text().split(f"### {heading}\n")[1].split("\n#")[0]
    lines = [line for line in section.splitlines() if line.startswith("|")]
    rows = [line.strip("|").split("|") for line in lines[2:]]
    return [(row[0].strip(), [re.findall(r"[\d.]+", cell)[0] for cell in row[1:3]]) for row in rows]


def text(x: float, y: float, words: str, weight: str = "normal") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" font-weight="{weight}">{escape(words)}</text>'


def bar(x: float, y: float, length: float, colour: str, label: str) -> str:
    shape = f'<rect x="{x:.0f}" y="{y:.0f}" width="{max(length, 1):.0f}" height="{BAR - 1}" fill="{colour}"/>'
    return shape + text(x + length + 5, y + BAR - 2, label)


def draw(panel: Panel, top: int) -> tuple[list[str], int]:
    """The panel's shapes, and where it ends."""
    rows = rows_under(panel.heading)
    scale = LONGEST_BAR / max(float(figure) for _, figures in rows for figure in figures)
    shapes = [
        text(10, top + BAR - 2, f"{panel.heading}: {panel.measure}", "bold"),
        bar(410, top, BAR, PEER_COLOUR, panel.peer),
        bar(660, top, BAR, OUR_COLOUR, "llm-tower"),
    ]
    top += 2 * BAR
    for name, figures in rows:
        shapes.append(text(10, top + BAR + 3, name))
        for figure, colour in zip(figures, (PEER_COLOUR, OUR_COLOUR), strict=True):
            shapes.append(bar(LABELS, top, float(figure) * scale, colour, figure + panel.unit))
            top += BAR
        top += BAR // 2
    return shapes, top + BAR


def main() -> None:
    shapes: list[str] = []
    height = BAR
    for panel in PANELS:
        drawn, height = draw(panel, height)
        shapes += drawn
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">'
    background = f'<rect width="{WIDTH}" height="{height}" fill="white"/>'
    (DOCS / "chart.svg").write_text("\n".join([opening, background, *shapes, "</svg>\n"]))


if __name__ == "__main__":
    main()
