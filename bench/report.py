"""The figures as rows of a Markdown table."""

from collections.abc import Sequence
from statistics import median

from bench.workloads.base import Figure, Workload

HEADER = "| Workload | kubefit | llama-server | Ratio |\n| --- | --- | --- | --- |"


def row(workload: Workload, variant: str, ours: list[Figure], theirs: list[Figure]) -> str:
    """`variant` says how llama-server was set up, where a workload has more than one row."""
    # A ratio is taken within each round, which cancels the machine's drift.
    ratios = [workload.ratio(a.value, b.value) for a, b in zip(ours, theirs, strict=True)]
    title = f"{workload.title}; llama-server {variant}" if variant else workload.title
    cells = f"{title} ({workload.unit})", _cell(ours), _cell(theirs), _spread(ratios, "×")
    return f"| {' | '.join(cells)} |"


def _cell(rounds: list[Figure]) -> str:
    notes = (note.format(median(each.notes[note] for each in rounds)) for note in rounds[0].notes)
    return "<br>".join([_spread([each.value for each in rounds]), *notes])


def _spread(values: Sequence[float], unit: str = "") -> str:
    middle = median(values)
    digits = 0 if middle >= 100 else 1 if middle >= 10 else 2 if middle >= 0.1 else 3
    if len(values) == 1:
        return f"{middle:.{digits}f}{unit}"
    return f"{middle:.{digits}f}{unit} ({min(values):.{digits}f}–{max(values):.{digits}f})"  # noqa: RUF001
