"""Puts the rows of a run into the documentation's table, and draws its chart from that table."""

import math
import re
from html import escape
from pathlib import Path

from bench.report import HEADER

PAGE = Path(__file__).parents[1] / "docs/performance.md"


def record(rows: list[str], page: Path = PAGE) -> None:
    """A row replaces that of the same workload, or else is added at the end."""
    before, header, rest = page.read_text().partition(HEADER)
    old, gap, after = rest.partition("\n\n")
    table = list({_cells(row)[0]: row for row in old.splitlines()[1:] + rows}.values())
    page.write_text(before + "\n".join([header, *table]) + gap + after)
    page.with_suffix(".svg").write_text(chart(table))


def _cells(row: str) -> list[str]:
    return [cell.strip() for cell in row.split("|")[1:-1]]


def chart(rows: list[str]) -> str:
    """Draws each workload's ratio on a logarithmic scale, which ends at an eighth and at 8."""

    def x(ratio: float) -> int:
        return round(640 + 50 * math.log2(min(max(ratio, 1 / 8), 8)))

    bars = [
        (re.sub(r"`| \([^(]*\)$", "", name), float(ratio.split("×")[0]))
        for name, *_, ratio in map(_cells, rows)
    ]
    height = 22 * len(bars) + 64
    shapes = [f'<rect width="840" height="{height}" fill="white"/>']
    title = "Speed of kubefit at its defaults over that of llama-server at its best flags"
    shapes.append(f'<text x="10" y="18" font-weight="bold">{title}</text>')
    for tick in (0.25, 0.5, 1, 2, 4, 8):
        shapes.append(f'<path d="M{x(tick)} 28V{height - 26}" stroke="#ccc"/>')
        shapes.append(f'<text x="{x(tick)}" y="{height - 10}" text-anchor="middle">{tick}×</text>')
    for row, (name, ratio) in enumerate(bars):
        y = 32 + 22 * row
        left, right = sorted((x(1), x(ratio)))
        color = "#2b7bba" if ratio >= 1 else "#d9822b"
        shapes += [
            f'<text x="10" y="{y + 12}">{escape(name)}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="15" fill="{color}"/>',
            f'<text x="{right + 6}" y="{y + 12}">{ratio:.2f}×</text>',
        ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 {height}" '
    return "\n".join([head + 'font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])
