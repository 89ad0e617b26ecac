"""The figures as a Markdown table."""

from collections.abc import Mapping, Sequence
from statistics import median

Rounds = Mapping[str, Sequence[float]]
"""For each server, its figure in each round."""


def table(results: Mapping[str, Rounds]) -> str:
    """A row for each workload. Ratios are taken within a round, to cancel drift."""
    ours, *others = servers = list(next(iter(results.values())))
    rows = [["", *servers, *(f"{ours} ÷ {other}" for other in others)]]
    rows.append(["---"] * len(rows[0]))
    for title, rounds in results.items():
        figures = [_spread(rounds[server], digits=0) for server in servers]
        ratios = [
            _spread([a / b for a, b in zip(rounds[ours], rounds[other], strict=True)], digits=2)
            for other in others
        ]
        rows.append([title, *figures, *ratios])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _spread(values: Sequence[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"
