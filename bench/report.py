"""The figures as a Markdown table and an SVG chart."""

import math
from dataclasses import dataclass, field
from html import escape
from statistics import median

from bench.servers import SERVERS
from bench.workloads.base import Workload

Entrant = tuple[str, bool]
"""A server, and whether it is tuned."""
OURS: Entrant = ("kubefit", False)


@dataclass
class Result:
    workload: Workload
    rounds: dict[Entrant, list[float]] = field(default_factory=dict)
    """Not a number where a request failed."""
    computed: float | None = None
    """The prompt tokens that kubefit computed, over the distinct ones."""

    def advantage(self, of: Entrant, over: Entrant) -> list[float]:
        """Taken within each round, to cancel drift."""
        pairs = zip(self.rounds[of], self.rounds[over], strict=False)
        return [a / b if self.workload.unit.endswith("/s") else b / a for a, b in pairs]

    def best_peer(self, tuned: bool) -> Entrant | None:
        """Among those that never failed. With `tuned`, at either setting."""
        peers = [
            e for e in self.rounds if e[0] != "kubefit" and e[1] <= tuned and not self.failed(e)
        ]
        return min(peers, key=lambda peer: median(self.advantage(OURS, peer)), default=None)

    def failed(self, entrant: Entrant) -> bool:
        return any(map(math.isnan, self.rounds[entrant]))


def table(results: list[Result]) -> str:
    rows = [["Workload", *SERVERS, "Against best default", "Target", "Against best tuned"]]
    rows.append(["---"] * len(rows[0]))
    for result in results:
        workload, cells = result.workload, []
        for name in SERVERS:
            entrants = [e for e in ((name, False), (name, True)) if e in result.rounds]
            figures = ("fails" if result.failed(e) else _spread(result.rounds[e]) for e in entrants)
            cells.append("<br>".join(figures))
        default, tuned = (
            _spread(result.advantage(OURS, peer), "×") if (peer := result.best_peer(tuned)) else ""
            for tuned in (False, True)
        )
        target = f"{workload.target}×" if workload.target else ""
        title = f"{workload.title} ({workload.unit})"
        if result.computed:
            default += f"<br>computes {result.computed:.2f}× the distinct tokens"
        rows.append([title, *cells, default, target, tuned])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def chart(results: list[Result]) -> str:
    """A bar for each workload that has a target, on a logarithmic scale."""

    def x(ratio: float) -> int:
        return round(480 + 80 * math.log2(ratio))

    bars = [(r, peer) for r in results if r.workload.target and (peer := r.best_peer(False))]
    height = 22 * len(bars) + 64
    shapes = [f'<rect width="840" height="{height}" fill="white"/>']
    title = "kubefit against the best peer at its defaults; the black mark is the target"
    shapes.append(f'<text x="10" y="18" font-weight="bold">{title}</text>')
    for tick in (0.5, 1, 2, 4, 8, 16):
        shapes.append(f'<path d="M{x(tick)} 28V{height - 26}" stroke="#ccc"/>')
        shapes.append(f'<text x="{x(tick)}" y="{height - 10}" text-anchor="middle">{tick}×</text>')
    for row, (result, peer) in enumerate(bars):
        ratio, target, y = (
            median(result.advantage(OURS, peer)),
            result.workload.target,
            32 + 22 * row,
        )
        left, right = sorted((x(1), x(ratio)))
        color = "#2b7bba" if ratio >= target else "#d9822b"
        shapes += [
            f'<text x="10" y="{y + 12}">{escape(result.workload.title.replace("`", ""))}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left}" height="15" fill="{color}"/>',
            f'<path d="M{x(target)} {y - 2}v19" stroke="black" stroke-width="2"/>',
            f'<text x="{max(right, x(target)) + 6}" y="{y + 12}">{ratio:.2f}×</text>',
        ]
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 {height}" '
    return "\n".join([head + 'font-family="sans-serif" font-size="12">', *shapes, "</svg>\n"])


def _spread(values: list[float], unit: str = "") -> str:
    middle = median(values)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    spread = f" ({min(values):.{digits}f}–{max(values):.{digits}f})" if len(values) > 1 else ""  # noqa: RUF001
    return f"{middle:.{digits}f}{unit}{spread}"
