"""A download's progress: a bar in a terminal, else log lines, which the operator reads."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kubefit_core.sources.naming import Progress
from kubefit_core.units import format_bytes

LINE = re.compile(r"downloading the model \(\d+% of [\d.]+ [MG]iB\)")


def line(done: int, total: int) -> str:
    return f"downloading the model ({100 * done // max(total, 1)}% of {format_bytes(total)})"


@contextmanager
def shown(log: Callable[[str], None]) -> Iterator[Progress]:
    """Yields a callback that draws a bar in a terminal, and elsewhere logs each new line."""
    if sys.stderr.isatty():
        with _bar() as draw:
            yield draw
        return
    last = ""

    def report(done: int, total: int) -> None:
        nonlocal last
        previous, last = last, line(done, total)
        if last != previous:
            log(last)

    yield report


@contextmanager
def _bar() -> Iterator[Progress]:
    from rich import progress
    from rich.console import Console

    columns = progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn()
    remaining, console = progress.TimeRemainingColumn(), Console(stderr=True)
    bar = progress.Progress(
        "Downloading", progress.BarColumn(), *columns, remaining, console=console
    )
    task = bar.add_task("")

    def draw(done: int, total: int) -> None:
        bar.start()  # not before, since a cached model has no download
        bar.update(task, completed=done, total=total)

    try:
        yield draw
    finally:
        if bar.live.is_started:
            bar.stop()
