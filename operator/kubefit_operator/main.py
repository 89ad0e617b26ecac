"""`kubefit operator`. kopf's watches keep a view of the cluster; each change queues its model."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable
from functools import partial

import uvloop
from prometheus_client import start_http_server

from kubefit_core.cluster import api
from kubefit_core.cluster.containment import contained
from kubefit_core.cluster.mirror import Key
from kubefit_core.cluster.watch import Watcher
from kubefit_core.errors import KubefitError
from kubefit_operator.clock import Clock
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.cluster.queue import WorkQueue
from kubefit_operator.hardware import capacity
from kubefit_operator.metrics import PORT, OperatorMetrics
from kubefit_operator.reconcile import Reconciler
from kubefit_operator.settings import SETTINGS_ENV, OperatorSettings

_HEALTH_URL = "http://0.0.0.0:8080/healthz"
_WORKERS = 16
_SETTLE_SECONDS = 1  # a node joins in several writes, and a pool's nodes join together


async def _follow_hardware(
    view: ClusterCache, settings: OperatorSettings, metrics: OperatorMetrics, queue: WorkQueue
) -> None:
    changed = asyncio.Event()
    view.on_hardware(changed.set)
    while True:
        with contained("add up", "the nodes' GPU memory"):
            metrics.offered = capacity.bytes_by_product(view.inventory, settings)
        await changed.wait()
        await asyncio.sleep(_SETTLE_SECONDS)
        changed.clear()
        queue.hurry()


async def _operate(settings: OperatorSettings) -> None:
    async def reconcile(key: Key) -> float | None:
        return await reconciler.reconcile(key)

    view, metrics, queue = ClusterCache(settings), OperatorMetrics(), WorkQueue(reconcile)
    view.on_model(queue.add)
    async with api.connect() as cluster:
        reconciler = Reconciler(cluster, settings, view, metrics, queue.add, Clock())
        watcher = Watcher(cluster, view.mirrors, asyncio.get_running_loop().call_soon)

        async def serve_metrics() -> None:
            start_http_server(PORT, registry=metrics.registry)

        async def once_listed(chore: Callable[[], Awaitable[None]]) -> None:
            await watcher.until_listed()
            await chore()

        chores = [queue.serve for _ in range(_WORKERS)]
        chores += [reconciler.scaler.loop.run, serve_metrics]
        chores.append(partial(_follow_hardware, view, settings, metrics, queue))
        async with asyncio.TaskGroup() as group:
            # They begin before kopf does, or it would wait for them when it stops.
            tasks = [group.create_task(once_listed(chore)) for chore in chores]
            await watcher.run(_HEALTH_URL)
            for task in tasks:
                task.cancel()


def run() -> None:
    if SETTINGS_ENV not in os.environ:
        raise KubefitError(f"{SETTINGS_ENV} is not set. Install the operator with its Helm chart.")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    uvloop.run(_operate(OperatorSettings.model_validate_json(os.environ[SETTINGS_ENV])))
