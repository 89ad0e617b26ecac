"""Keeps a mirror up to date, and leaves it as it is while the API server is away.

The operator has kopf do this. But kopf ends on SIGTERM and on an error that it does not expect,
and a gateway has to go on serving through both.
"""

import asyncio
import json
import logging
from collections.abc import Callable

from kubefit_core.cluster.api import Api, KubernetesError
from kubefit_core.cluster.mirror import Mirror
from kubefit_gateway.failures import described

log = logging.getLogger("kubefit")

_WATCH_SECONDS = 25  # under the client's timeout, which then reveals a dead connection
_LIST_SECONDS = 3600  # only a list has the mirror forget what was deleted
_LONGEST_EVENT = 8 << 20
_RETRY_SECONDS = (0.1, 0.5, 1, 2, 5)


async def follow(cluster: Api, mirror: Mirror, listed: Callable[[], None]) -> None:
    """Never returns. After any break it lists again, which finds what was deleted meanwhile."""
    failures = 0
    while True:
        try:
            paths = [mirror.kind.path(namespace) for namespace in mirror.namespaces or [""]]
            firsts = [json.loads(await cluster.request("GET", path, limit="1")) for path in paths]
            await mirror.refresh(cluster)
            listed()
            began = asyncio.get_running_loop().time()
            async with asyncio.TaskGroup() as tasks:
                watches = [
                    tasks.create_task(
                        _watch(cluster, mirror, path, first["metadata"]["resourceVersion"])
                    )
                    for path, first in zip(paths, firsts, strict=True)
                ]
                await asyncio.sleep(_LIST_SECONDS)
                for watch in watches:
                    watch.cancel()
            failures = 0
            continue
        except ExceptionGroup as group:
            cause = group.exceptions[0]
            if asyncio.get_running_loop().time() - began > _WATCH_SECONDS:
                failures = 0
        except Exception as error:
            cause = error
        log.warning("Cannot watch %s, and will try again: %s", mirror.kind.plural, described(cause))
        await asyncio.sleep(_RETRY_SECONDS[min(failures, len(_RETRY_SECONDS) - 1)])
        failures += 1


async def _watch(cluster: Api, mirror: Mirror, path: str, version: str) -> None:
    while True:
        response = await cluster.open(
            "GET",
            path,
            watch="true",
            labelSelector=mirror.labels,
            resourceVersion=version,
            allowWatchBookmarks="true",
            timeoutSeconds=str(_WATCH_SECONDS),
        )
        async with response:
            while line := await response.content.readline(max_line_length=_LONGEST_EVENT):
                event = json.loads(line)
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    raise KubernetesError(item["code"], item["message"])
                version = item["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    mirror.put(item, gone=kind == "DELETED")
