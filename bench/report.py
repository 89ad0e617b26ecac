"""The figures as a Markdown table."""

import math
from dataclasses import dataclass, field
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
    """Not a number where an answer was missing or wrong."""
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
    rows = [["Workload", *SERVERS, "Against best default", "Against best tuned"]]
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
        title = f"{workload.title} ({workload.unit})"
        if result.computed:
            default += f"<br>computes {result.computed:.2f}× the distinct tokens"
        rows.append([title, *cells, default, tuned])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _spread(values: list[float], unit: str = "") -> str:
    middle = median(values)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2
    spread = f" ({min(values):.{digits}f}–{max(values):.{digits}f})" if len(values) > 1 else ""  # noqa: RUF001
    return f"{middle:.{digits}f}{unit}{spread}"
