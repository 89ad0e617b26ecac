"""Asks server pods about their requests, at their own addresses and in the background.

A model's author controls what its pods answer, and anyone who may make a pod can give it a
server's labels. So an answer is limited in time and size, and no redirect is followed.
"""

import asyncio
import logging
from collections.abc import Callable

import aiohttp

from kubefit_core.activity import ACTIVITY_PATH, LEAVING, Activity
from kubefit_core.cluster.containment import contained
from kubefit_core.pod import PORT
from kubefit_operator.autoscale.model import ActivityReading
from kubefit_operator.autoscale.snapshot import PlacedPod
from kubefit_operator.clock import Clock

logger = logging.getLogger(__name__)

_MOST_BYTES = 1024


class ActivityPoller:
    def __init__(
        self, session: aiohttp.ClientSession, tasks: asyncio.TaskGroup, clock: Clock
    ) -> None:
        self._session, self._tasks, self._clock = session, tasks, clock
        self._being_read: set[str] = set()

    def poll(self, address: str, on_reading: Callable[[ActivityReading], None]) -> None:
        """Start to read a pod's activity, unless the last reading of it is still under way."""
        if address not in self._being_read:
            self._being_read.add(address)
            self._tasks.create_task(self._read(address, on_reading))

    def announce_sleep(self, pod: PlacedPod) -> None:
        """Tell a pod that no replica takes over, so that it need not wait for one as it stops."""
        self._tasks.create_task(self._get(pod.address, {LEAVING: pod.name}))

    async def _read(self, address: str, on_reading: Callable[[ActivityReading], None]) -> None:
        activity = await self._get(address, {})
        self._being_read.remove(address)
        with contained("take in the activity of the pod at", address):
            on_reading(ActivityReading(self._clock.monotonic(), activity))

    async def _get(self, address: str, query: dict[str, str]) -> Activity | None:
        host = f"[{address}]" if ":" in address else address
        url = f"http://{host}:{PORT}{ACTIVITY_PATH}"
        try:
            async with self._session.get(
                url, params=query, timeout=aiohttp.ClientTimeout(total=2), allow_redirects=False
            ) as response:
                return Activity.model_validate_json(await response.content.read(_MOST_BYTES))
        except Exception as error:  # whatever a pod answers, it only counts as unread
            logger.debug("Could not read %s: %r", url, error)
            return None
