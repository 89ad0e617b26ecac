"""Downloads one file over several connections, or over one if the server ignores Range.

The file is cut into pieces, and each piece carries on from where its connection was cut. After a
failure the piece waits, for at least as long as the server asks. The download gives up after nine
failures of one piece with no progress on any connection between them.
"""

import random
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import httpx2

from kubefit_core.files import ModelFile
from kubefit_core.sources import web
from kubefit_core.sources.naming import SourceError, TransientError, shown
from kubefit_core.sources.partial import PartialFile
from kubefit_core.units import MIB

CONNECTIONS = 8
# Small pieces keep every connection busy to the end; large ones spare the hub's request quota.
_SMALLEST_PIECE, _LARGEST_PIECE = MIB, 64 * MIB
_PIECES = 4 * CONNECTIONS
_PAUSES = (0.1, 0.5, 2, 5, 10, 20, 40, 60)  # seconds, after each failure with no progress between
_LONGEST_PAUSE = 300  # the hub counts requests over five minutes

T = TypeVar("T")


class Transfer:
    """One download of one file. `progress` is called with the bytes done so far."""

    def __init__(
        self, client: httpx2.Client, file: ModelFile, progress: Callable[[int], None]
    ) -> None:
        self._client, self._file, self._progress = client, file, progress
        self._done, self._counting = 0, threading.Lock()
        self._failure: BaseException | None = None
        self._stopped = threading.Event()

    def save_to(self, path: Path) -> None:
        with closing(PartialFile(self._file, path)) as out, ThreadPoolExecutor(CONNECTIONS) as pool:
            try:
                self._count(out.saved)
                for end in pool.map(partial(self._fetch_piece, out), self._pieces(out.saved)):
                    out.check(end)
            except BaseException as error:
                self._stop(error)
                raise self._failure or error from None
            out.check(self._file.size)
            out.finish()

    def _pieces(self, start: int) -> list[range]:
        size = self._file.size
        step = min(max(size // _PIECES, _SMALLEST_PIECE), _LARGEST_PIECE)
        if size - start > step and not self._with_retries(self._has_ranges):
            step = size
        return [range(first, min(first + step, size)) for first in range(start, size, step)]

    def _has_ranges(self) -> bool:
        with web.get(self._client, self._file, 0, 1) as response:
            return web.is_part(response)

    def _fetch_piece(self, out: PartialFile, piece: range) -> int:
        """Writes the piece, and returns where it ends."""
        position = piece.start

        def carry_on() -> None:
            nonlocal position
            with web.get(self._client, self._file, position, piece.stop) as response:
                # A server that ignores Range starts from the first byte.
                unwanted = 0 if web.is_part(response) else position
                for received in response.iter_bytes():
                    chunk = received[unwanted : unwanted + piece.stop - position]
                    unwanted = max(unwanted - len(received), 0)
                    out.write(position, chunk)
                    position += len(chunk)
                    self._count(len(chunk))
                    if position == piece.stop and len(chunk) < len(received):
                        break  # else the body is read to its end, which keeps the connection
            if position < piece.stop:
                raise TransientError(f"{shown(self._file.url)} ended early; try again later")

        try:
            self._with_retries(lambda: carry_on() if position < piece.stop else None)
        except Exception as error:
            self._stop(error)
            raise
        return piece.stop

    def _with_retries(self, attempt: Callable[[], T]) -> T:
        """Any connection's progress resets the count, since a server may allow only a few."""
        failures, done = 0, self._done
        while True:
            self._raise_if_stopped()
            try:
                return attempt()
            except TransientError as error:
                failures = failures + 1 if done == self._done else 1
                done = self._done
                if failures > len(_PAUSES):
                    raise
                pause = _PAUSES[failures - 1] * random.uniform(0.5, 1)
                self._stopped.wait(min(max(pause, error.retry_after or 0), _LONGEST_PAUSE))

    def _count(self, count: int) -> None:
        self._raise_if_stopped()
        with self._counting:
            self._done += count
            self._progress(self._done)

    def _stop(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopped.set()

    def _raise_if_stopped(self) -> None:
        if self._stopped.is_set():
            raise SourceError("the download was stopped")
