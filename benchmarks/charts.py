"""Draw the charts of docs/performance.md from that page's own tables.

Each figure is written down once, in a table, so a chart cannot disagree with the text.
"""

import math
import re
from dataclasses import dataclass
from html import escape
from itertools import takewhile
from pathlib import Path

DOCS = Path(__file__).resolve().parent.parent / "docs"

WIDTH, LEFT, RIGHT, TOP, BOTTOM = 760, 230, 60, 62, 34
BAR, GAP = 11, 8
COLOURS = ("#0969da", "#afb8c1")
INK, FAINT, PAPER = "#1f2328", "#d8dee4", "#ffffff"


@dataclass(frozen=True)
class Chart:
    title: str
    # The table's first heading, and the headings of the columns to draw.
    table: str
    columns: tuple[str, ...]
    ticks: tuple[int, ...]
    is_logarithmic: bool = False

    def x(self, value):
        scale = math.log if self.is_logarithmic else float
        low, high = scale(self.ticks[0]), scale(self.ticks[-1])
        return round(LEFT + (scale(value) - low) / (high - low) * (WIDTH - LEFT - RIGHT), 1)


CHARTS = {
    "diff-speed.svg": Chart(
        "Two files to line counts: times faster than the fastest exact peer (log scale)",
        "Pair",
        ("AVX-512", "Portable"),
        (1, 3, 10, 30, 100, 300),
        is_logarithmic=True,
    ),
    "launch-cost.svg": Chart(
        "Running a two-line script: times a bare spawn (shorter is better)",
        "Launch",
        ("20 ms apart", "Back to back"),
        (0, 1, 2, 4, 6, 8, 10),
    ),
}


def rows_of(page, chart):
    """Each row's label, and its cells in the chart's columns, as they are written."""
    lines = page[page.index(f"| {chart.table} |") :].splitlines()
    headings, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in takewhile(lambda line: line.startswith("|"), lines)
    )
    wanted = [headings.index(column) for column in chart.columns]
    return [(plain(row[0]), [plain(row[index]) for index in wanted]) for row in rows]


def plain(cell):
    return re.sub(r"[`*]", "", cell)


def text(x, y, words, anchor="start", size=12):
    return f'<text x="{x}" y="{y}" font-size="{size}" text-anchor="{anchor}">{escape(words)}</text>'


def box(x, y, width, height, colour):
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def draw(page, chart):
    rows = rows_of(page, chart)
    pitch = BAR * len(chart.columns) + GAP
    floor = TOP + pitch * len(rows)
    shapes = [box(0, 0, WIDTH, floor + BOTTOM, PAPER), text(16, 24, chart.title, size=15)]
    for index, column in enumerate(chart.columns):
        x = LEFT + 150 * index
        shapes += [box(x, 36, BAR, BAR, COLOURS[index]), text(x + BAR + 5, 46, plain(column))]
    for tick in chart.ticks:
        shapes.append(box(chart.x(tick), TOP - 6, 1, floor - TOP + 6, INK if tick == 1 else FAINT))
        shapes.append(text(chart.x(tick), floor + 16, f"{tick}\N{MULTIPLICATION SIGN}", "middle"))
    for number, (label, cells) in enumerate(rows):
        top = TOP + pitch * number
        shapes.append(text(LEFT - 8, top + BAR + 4, label, "end"))
        for index, cell in enumerate(cells):
            end, y = chart.x(float(cell.lstrip(">"))), top + BAR * index
            shapes.append(box(LEFT, y, end - LEFT, BAR - 1, COLOURS[index]))
            shapes.append(text(round(end + 4, 1), y + BAR - 2, cell, size=10))
    frame = f'viewBox="0 0 {WIDTH} {floor + BOTTOM}" width="{WIDTH}"'
    style = f'font-family="system-ui, sans-serif" fill="{INK}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} {style}>'
    return "\n".join([opening, *shapes, "</svg>\n"])


def drawn():
    """Each chart's path, and what it should hold."""
    page = (DOCS / "performance.md").read_text(encoding="utf-8")
    return {DOCS / name: draw(page, chart) for name, chart in CHARTS.items()}


if __name__ == "__main__":
    for path, picture in drawn().items():
        path.write_text(picture, encoding="utf-8")
        print(path)
