"""Holds requests while their model has no replica, and finds out at once when it has one."""

import asyncio
import logging
import time
from collections.abc import Coroutine
from contextlib import suppress
from datetime import UTC, datetime

import aiohttp

from kubefit_core.cluster import api
from kubefit_core.cluster.names import API_VERSION, KIND
from kubefit_core.http.addressing import addressed_to
from kubefit_core.http.errors import unavailable
from kubefit_gateway.call import Call
from kubefit_gateway.failures import described
from kubefit_gateway.model import Model
from kubefit_gateway.replica import Replica

log = logging.getLogger("kubefit")

_WANT_SECONDS = 2
_EAGER_PROBE_SECONDS = 0.05
_PROBE_SECONDS = 0.5
_PROBE_TIMEOUT = aiohttp.ClientTimeout(total=2)


class Holding:
    def __init__(self, cluster: api.Api, session: aiohttp.ClientSession, seconds: float) -> None:
        self._cluster, self._session, self._seconds = cluster, session, seconds
        self._tasks: set[asyncio.Task[None]] = set()

    async def until_serving(self, call: Call, model: Model) -> None:
        self._check(model)
        began = time.monotonic()
        model.held += 1
        model.metrics.held.inc()
        try:
            async with asyncio.timeout(self._seconds - call.held_seconds):
                while not model.serving:
                    self._check(model)
                    self._attend(model)
                    await model.changed.wait()
        except TimeoutError:
            message = f"{model.name} had no replica ready within {self._seconds:g} s."
            raise unavailable(f"{message} {model.condition}") from None
        finally:
            model.held -= 1
            model.metrics.held.dec()
            call.held_seconds += time.monotonic() - began

    def doubt(self, model: Model, replica: Replica) -> None:
        """It gets nothing more until it says that it is ready."""
        replica.serving = False
        self._probe_once(model, replica)

    @staticmethod
    def _check(model: Model) -> None:
        if not model.may_come_back:
            raise unavailable(f"{model.name} cannot serve. {model.condition}")

    def _attend(self, model: Model) -> None:
        if model.stated["autoscales"] and not model.waking:
            model.waking = True
            self._spawn(self._want(model))
        for replica in model.replicas.values():
            self._probe_once(model, replica)

    def _probe_once(self, model: Model, replica: Replica) -> None:
        if not replica.probed:
            replica.probed = True
            self._spawn(self._probe(model, replica))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _probe(self, model: Model, replica: Replica) -> None:
        """The kubelet's probe, and the news of it, would take seconds."""
        while True:
            await asyncio.sleep(_EAGER_PROBE_SECONDS if model.held else _PROBE_SECONDS)
            if replica.serving or replica.gone or not (model.held or replica.ready):
                break
            with suppress(aiohttp.ClientError, TimeoutError):
                url, headers = f"{replica.url}/readyz", addressed_to(model.namespace, model.name)
                async with self._session.get(
                    url, headers=headers, timeout=_PROBE_TIMEOUT, allow_redirects=False
                ) as response:
                    if response.status == 200:
                        replica.serving = True
                        model.announce()
                        break
        replica.probed = False

    async def _want(self, model: Model) -> None:
        while model.held and model.stated:
            metadata = {key: model.stated[key] for key in ("namespace", "name", "uid")}
            status = {"wantedAt": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"}
            wish = {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, "status": status}
            try:
                await self._cluster.apply(api.MODELS, wish, "status", manager="kubefit-gateway")
            except Exception as error:  # if this task ended, no other would ever ask
                why = described(error)
                log.warning("Cannot ask for %s/%s to wake: %s", model.namespace, model.name, why)
            with suppress(TimeoutError):
                async with asyncio.timeout(_WANT_SECONDS):
                    # Once it has served, it may sleep again, and must then be asked for at once.
                    while not model.serving:
                        await model.changed.wait()
                    break
        model.waking = False
