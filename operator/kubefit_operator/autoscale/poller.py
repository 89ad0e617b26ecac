"""Asks server pods about their requests, directly and in the background."""

import asyncio
import logging
import time
from collections.abc import Callable

import aiohttp

from kubefit_core.activity import ACTIVITY_PATH, LEAVING, Activity
from kubefit_core.cluster.containment import contained
from kubefit_core.pod import PORT
from kubefit_operator.autoscale.model import Reading
from kubefit_operator.autoscale.snapshot import PlacedPod

logger = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(total=2)
_LONGEST_ANSWER = 1024  # anyone who may make a pod can give it a server's labels


class Poller:
    def __init__(self, session: aiohttp.ClientSession, tasks: asyncio.TaskGroup) -> None:
        self._session, self._tasks = session, tasks
        self._asking: set[str] = set()

    def ask(self, address: str, answered: Callable[[Reading], None]) -> None:
        """Does nothing while the last question to that pod is open."""

        async def read() -> None:
            activity = await self._get(address, {})
            self._asking.remove(address)
            with contained("take in the activity of the pod at", address):
                answered(Reading(time.monotonic(), activity))

        if address not in self._asking:
            self._asking.add(address)
            self._tasks.create_task(read())

    def announce_sleep(self, pod: PlacedPod) -> None:
        """The pod then stops without waiting for its Service to turn to another."""
        self._tasks.create_task(self._get(pod.address, {LEAVING: pod.name}))

    async def _get(self, address: str, query: dict[str, str]) -> Activity | None:
        host = f"[{address}]" if ":" in address else address
        url = f"http://{host}:{PORT}{ACTIVITY_PATH}"
        try:
            async with self._session.get(
                url, params=query, timeout=_TIMEOUT, allow_redirects=False
            ) as response:
                return Activity.model_validate_json(await response.content.read(_LONGEST_ANSWER))
        except Exception as error:  # whatever a pod answers, it only counts as unread
            logger.debug("Could not read %s: %r", url, error)
            return None
