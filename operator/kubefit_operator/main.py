"""`kubefit operator`: puts the parts together, and runs until kopf stops.

kopf's watches (core's `cluster.watch`) keep a cache of the cluster. Each change in it queues the
model that it bears on, and workers take models from the queue and reconcile them. kopf's own
change handlers are not used for that: they keep their progress in annotations, and know of one
object at a time, while a model must also be reconciled when its pods or the nodes change.
"""

import asyncio
import logging
import os

import uvloop
from prometheus_client import start_http_server

from kubefit_core.cluster import api
from kubefit_core.cluster.containment import contained
from kubefit_core.cluster.names import Key
from kubefit_core.cluster.watch import Watcher
from kubefit_core.errors import KubefitError
from kubefit_operator.clock import Clock
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.cluster.queue import WorkQueue
from kubefit_operator.metrics import PORT, OperatorMetrics
from kubefit_operator.reconcile import Reconciler
from kubefit_operator.settings import SETTINGS_ENV, OperatorSettings

_WORKERS = 16
_SETTLE_SECONDS = 1  # a node joins in several writes, and a pool's nodes join together


async def _follow_hardware(
    cache: ClusterCache, settings: OperatorSettings, metrics: OperatorMetrics, queue: WorkQueue
) -> None:
    """When the nodes change, has every model that waits for something reconciled at once."""
    changed = asyncio.Event()
    cache.on_hardware(changed.set)
    while True:
        with contained("add up", "the nodes' GPU memory"):
            metrics.offered = cache.inventory.gpu_bytes_by_product(settings)
        await changed.wait()
        await asyncio.sleep(_SETTLE_SECONDS)
        changed.clear()
        queue.hurry()


async def _operate(settings: OperatorSettings) -> None:
    async def reconcile(key: Key) -> float | None:
        await watcher.until_listed()  # or a child that has yet to be listed would seem missing
        return await reconciler.reconcile(key)

    cache, metrics, queue = ClusterCache(settings), OperatorMetrics(), WorkQueue(reconcile)
    cache.on_model(queue.add)
    start_http_server(PORT, registry=metrics.registry)
    async with api.connect() as cluster:
        reconciler = Reconciler(cluster, settings, cache, metrics, queue.add, Clock())
        watcher = Watcher(cluster, cache.mirrors, asyncio.get_running_loop().call_soon)
        tasks = [
            *(asyncio.create_task(queue.serve()) for _ in range(_WORKERS)),
            asyncio.create_task(reconciler.scaler.loop.run()),
            asyncio.create_task(_follow_hardware(cache, settings, metrics, queue)),
            # kopf comes last, since when it stops it waits for every task that began after it.
            asyncio.create_task(watcher.run(liveness_endpoint="http://0.0.0.0:8080/healthz")),
        ]
        ended, running = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in running:
            task.cancel()
        ended.pop().result()


def run() -> None:
    if SETTINGS_ENV not in os.environ:
        raise KubefitError(f"{SETTINGS_ENV} is not set. Install the operator with its Helm chart.")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_operate(OperatorSettings.model_validate_json(os.environ[SETTINGS_ENV])))
