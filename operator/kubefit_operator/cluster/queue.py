"""The queue of models to reconcile, after client-go's work queue.

A watch tells of a change once and retries nothing, and one model's changes come in bursts. So the
queue holds keys and not events, merges those that repeat, and runs a key again when its work fails.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from kubefit_core.cluster.names import Key

logger = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 60


class WorkQueue:
    """Runs `work` for each key added, never twice at once for one key.

    A key added while it waits runs once; one added while it runs, runs again. `work` returns how
    soon its key should run again, if at all, and is retried with backoff if it raises.
    """

    def __init__(self, work: Callable[[Key], Awaitable[float | None]]) -> None:
        self._work = work
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._running: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._retry_seconds: dict[Key, float] = {}

    def add(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if key not in self._wanted and key not in self._running:
            self._ready.put_nowait(key)
        self._wanted.add(key)

    def hurry(self) -> None:
        """Runs at once every key that asked to run later, or that may be about to."""
        for key in [*self._timers, *self._running]:
            self.add(key)

    async def serve(self) -> None:
        """Acts as one of the workers, until it is cancelled."""
        while True:
            key = await self._ready.get()
            self._wanted.remove(key)
            self._running.add(key)
            delay = await self._attempt(key)
            await asyncio.sleep(0)  # work that needs no I/O must not keep the watches waiting
            self._running.remove(key)
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)

    async def _attempt(self, key: Key) -> float | None:
        """Returns how soon the key should run again, if at all."""
        retry = self._retry_seconds.pop(key, FIRST_RETRY_SECONDS)
        try:
            return await self._work(key)
        except Exception:
            logger.exception("Could not reconcile %s/%s; trying again in %g s", *key, retry)
            self._retry_seconds[key] = min(2 * retry, LAST_RETRY_SECONDS)
            return retry
