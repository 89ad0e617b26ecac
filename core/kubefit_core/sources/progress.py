"""How a download is going: a bar in a terminal, and otherwise lines in the log.

Each line has words for people and then a record as JSON. The operator reads the record from a pod's
log, and never the words.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pydantic import Field

from kubefit_core.record import Record
from kubefit_core.sources.naming import Progress
from kubefit_core.units import format_bytes


class DownloadStatus(Record):
    percent: int = Field(ge=0)
    total_bytes: int = Field(ge=0, lt=1 << 63)

    @classmethod
    def of(cls, done: int, total: int) -> "DownloadStatus":
        return cls(percent=100 * done // max(total, 1), total_bytes=total)

    @classmethod
    def last_in(cls, log: str) -> "DownloadStatus | None":
        found = (cls.parse(line[line.rfind("{") :]) for line in reversed(log.splitlines()))
        return next(filter(None, found), None)

    def __str__(self) -> str:
        return f"downloading the model ({self.percent}% of {format_bytes(self.total_bytes)})"


class DownloadFailure(Record):
    """The termination message of a pod's download container, when the source was at fault."""

    error: str


@contextmanager
def shown(log: Callable[[str], None]) -> Iterator[Progress]:
    """Yields a callback that draws a bar in a terminal, and elsewhere logs each new line."""
    if sys.stderr.isatty():
        with _bar() as draw:
            yield draw
        return
    last = None

    def report(done: int, total: int) -> None:
        nonlocal last
        progress = DownloadStatus.of(done, total)
        if progress != last:
            last = progress
            log(f"{progress} {progress.to_json()}")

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
