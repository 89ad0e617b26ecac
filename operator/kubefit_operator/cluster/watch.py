"""Keeps mirrors up to date, with kopf's watches. It has no finalizers and writes nothing."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import kopf

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import Mirror

logger = logging.getLogger(__name__)

# A watch that starts over and finds nothing gives no sign, so mirrors are also refreshed unasked:
# the larger the more seldom, which keeps that to a fixed share of a core.
_REFRESH_SECONDS = 30
_SECONDS_AN_OBJECT = 0.5
_SETTLE_SECONDS = 2


class _NoDiffs(kopf.AnnotationsDiffBaseStorage):
    """kopf would copy each object that it hears of, for handlers of a kind that we have none of."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


async def _sweep(cluster: api.Api, mirror: Mirror, relisted: asyncio.Event) -> None:
    while True:
        with suppress(TimeoutError):
            async with asyncio.timeout(_REFRESH_SECONDS + _SECONDS_AN_OBJECT * len(mirror)):
                await relisted.wait()
        while relisted.is_set():
            relisted.clear()
            await asyncio.sleep(_SETTLE_SECONDS)
        try:
            await mirror.refresh(cluster)
        except (api.KubernetesError, aiohttp.ClientError, TimeoutError) as error:
            logger.warning("Could not list %s: %s", mirror.kind.plural, error)
            relisted.set()


def _subscribe(
    mirror: Mirror, registry: kopf.OperatorRegistry, settings: kopf.OperatorSettings
) -> asyncio.Event:
    """Returns an event that is set whenever the watch starts over."""
    relisted = asyncio.Event()

    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        mirror.put(dict(event["object"]), gone=event["type"] == "DELETED")
        if event["type"] is None:
            relisted.set()

    group, _, version = mirror.kind.api_version.rpartition("/")
    resource = group, version, mirror.kind.plural
    kopf.on.event(*resource, id=mirror.kind.plural, registry=registry)(on_event)
    if mirror.labels:
        settings.watching.label_selectors[resource] = mirror.labels
    return relisted


async def follow(
    cluster: api.Api, mirrors: Sequence[Mirror], namespaces: Sequence[str], **options: Any
) -> None:
    """Until kopf stops, as it does on SIGTERM. `options` are those of `kopf.operator`."""
    # Or there would be a line for each watched event and each probe.
    for chatty in ("kopf.objects", "aiohttp.access"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    registry, settings = kopf.OperatorRegistry(), kopf.OperatorSettings()
    kopf.on.login(registry=registry)(kopf.login_via_client)
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.posting.enabled = False
    settings.scanning.disabled = True  # which would need RBAC on CRDs and namespaces
    settings.watching.chunk_size = api.PAGE_SIZE
    settings.queueing.idle_timeout = 0.05  # an idle worker holds its last object, untrimmed
    async with asyncio.TaskGroup() as group:
        sweeps = [
            group.create_task(_sweep(cluster, mirror, _subscribe(mirror, registry, settings)))
            for mirror in mirrors
        ]
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=not namespaces,
            namespaces=namespaces,
            **options,
        )
        for sweep in sweeps:
            sweep.cancel()
