"""Decides when a body may be parsed, so that small ones do not wait for large ones.

A parsed body is many times its size, and lives until the prompt process has answered for it. So
bodies go in lanes by size, and each lane but the smallest takes one at a time. That also keeps the
prompt process's queue short: it never holds more than one large body.

Within a lane, bodies go in the order in which they would finish if all were worked on at once (fair
queueing). So a smaller one overtakes a larger one, but not for ever.
"""

import asyncio
import heapq
import itertools
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext

from kubefit_core.units import KIB

_SMALL_BYTES = 2 * KIB  # parsed, it takes about what every request is charged anyway
_MEDIUM_BYTES = 32 * KIB  # a chat of some 8,000 tokens
MEDIUM_LANE_BYTES = 64 * _MEDIUM_BYTES
"""The memory for a parsed medium body. The plan's `parsing_bytes` are for the large one."""


class ParsingLanes:
    def __init__(self) -> None:
        self.medium, self.large = Lane(), Lane()

    def enter(self, size: int) -> AbstractAsyncContextManager[None]:
        if size <= _SMALL_BYTES:
            return nullcontext()
        return (self.medium if size <= _MEDIUM_BYTES else self.large).enter(size)


class Lane:
    """A lock whose waiters are served by fair queueing on their sizes."""

    def __init__(self) -> None:
        self.is_taken = False
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._share = 0.0
        """The bytes that each waiter would have had by now, if all were served at once."""

    @asynccontextmanager
    async def enter(self, size: int) -> AsyncIterator[None]:
        if self.is_taken:
            await self._wait(size)
        self.is_taken = True
        try:
            yield
        finally:
            self._share += size / (len(self._waiting) + 1)
            self._pass_on()

    async def _wait(self, size: int) -> None:
        admitted = asyncio.Future[None]()
        heapq.heappush(self._waiting, (self._share + size, next(self._arrivals), admitted))
        try:
            await admitted
        except asyncio.CancelledError:
            if not admitted.cancelled():  # its client left just as it was given the lane
                self._pass_on()
            raise

    def _pass_on(self) -> None:
        while self._waiting:
            *_, admitted = heapq.heappop(self._waiting)
            if not admitted.cancelled():
                admitted.set_result(None)
                return
        self.is_taken = False
