"""The gateway's life: listen, list, serve, and on a signal drain."""

import asyncio
import gc
import logging
import os
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import uvloop
from kubernetes.aio.config import ConfigException
from starlette.types import Receive, Scope, Send

from kubefit_core import pod
from kubefit_core.cluster import api
from kubefit_core.errors import KubefitError
from kubefit_core.http.listening import Http, listen
from kubefit_core.units import KIB, MIB
from kubefit_gateway.access import Access
from kubefit_gateway.app import App
from kubefit_gateway.directory import Directory
from kubefit_gateway.holding import Holding
from kubefit_gateway.metrics import Metrics
from kubefit_gateway.pseudonyms import SEED_SECRET_ENV
from kubefit_gateway.relay import Relay, new_session
from kubefit_gateway.watching import start_watching

log = logging.getLogger("kubefit")

# A Service goes on sending new connections for a moment after its pod is told to stop.
_LINGER_SECONDS = 5
# To close an idle connection is to race with its next request. The official clients give one up
# after 5 s, and a busy client will have used it by then, and been told to close it.
_IDLE_SECONDS = 6


@dataclass(frozen=True)
class Settings:
    keys: Path
    default_namespace: str
    namespaces: list[str]
    host: str
    port: int
    metrics_port: int
    hold_seconds: float


def run(settings: Settings) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # Once it has freed a block, glibc keeps up to twice that size for reuse (see mallopt(3)).
    # Otherwise each large body gets fresh pages, which takes as long as all the rest of its relay.
    bytes(8 * MIB)
    try:
        uvloop.run(_serve(settings))
    except ConfigException as error:
        raise KubefitError(f"Cannot find a cluster ({error}). Set KUBECONFIG.") from None


async def _serve(settings: Settings) -> None:
    metrics, access = Metrics(), Access(settings.keys)
    directory = Directory(settings.namespaces, metrics)
    async with api.connect() as cluster, new_session() as session:
        holding = Holding(cluster, session, settings.hold_seconds)
        app = App(settings.default_namespace, access, directory, Relay(session, holding), metrics)
        metrics.memory.set_function(lambda: app.budget.used / app.budget.size)
        scraped = listen(settings.host, settings.metrics_port, "Metrics")
        metrics_port = scraped.getsockname()[1]

        async def by_port(scope: Scope, receive: Receive, send: Send) -> None:
            answer = await metrics.page() if scope["server"][1] == metrics_port else app
            await answer(scope, receive, send)

        http, listener = Http(by_port), listen(settings.host, settings.port)
        # Or the kernel would queue megabytes for each slow client, charged to this pod.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 16 * KIB)
        gc.freeze()
        start_watching(directory.mirrors)
        async with asyncio.TaskGroup() as group:
            chores = [group.create_task(_count_keys(access, metrics))]
            if secret := os.environ.get(SEED_SECRET_ENV):
                chores.append(group.create_task(app.seed.share(cluster, secret)))
            group.create_task(http.serve([listener, scraped]))
            await _drain(app, http)
            for task in (*app.requests, *chores):
                task.cancel()
            holding.close()
            http.should_exit = True


async def _count_keys(access: Access, metrics: Metrics) -> None:
    """Also has a bad Secret logged before anyone is refused."""
    while True:
        grants = access.current()
        metrics.keys.set(len(grants.namespaces))
        metrics.disabled_keys.set(len(grants.faults))
        await asyncio.sleep(1)


async def _drain(app: App, http: Http) -> None:
    """After one signal it serves until its clients have moved on; a second ends that."""
    await http.signals.get()
    app.draining = True
    log.info("Finishing %d requests", len(app.requests))
    lingering_until = time.monotonic() + _LINGER_SECONDS

    def needed() -> bool:
        now = time.monotonic()
        reusable = http.server_state.connections and now < app.last_answer_at + _IDLE_SECONDS
        return bool(app.requests or reusable or now < lingering_until)

    with suppress(TimeoutError):
        async with asyncio.timeout(pod.DRAIN_SECONDS):
            while needed() and http.signals.empty():
                await asyncio.sleep(0.05)
