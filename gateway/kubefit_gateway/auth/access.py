"""Checks that a key may use a namespace, and reports each change to the Secret of keys."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path

from kubefit_core.http.errors import ApiError
from kubefit_core.http.keys import Keys, Line
from kubefit_gateway.auth import grants
from kubefit_gateway.metrics import GatewayMetrics

log = logging.getLogger("kubefit")


class Access:
    def __init__(self, folder: Path, metrics: GatewayMetrics) -> None:
        self._folder, self._metrics = folder, metrics
        self._grants: grants.Grants | None = None
        self._keys = Keys(folder, self._parse)

    async def keep_reading(self) -> None:
        """Reads the Secret unasked, so that a mistake in it is reported before anyone calls."""
        while True:
            self._keys.current()
            await asyncio.sleep(1)

    def check(self, key: bytes, namespace: str) -> None:
        """Raises a 401 or a 403 that hides whether the namespace exists, and quotes no key."""
        allowed = self._keys.check(key)
        if grants.ALL not in allowed and namespace not in allowed:
            raise ApiError(
                403,
                "permission_denied",
                f"This key is not for the namespace {namespace[:63]!r}. "
                "Begin the path with one of its own, as in /NAMESPACE/v1.",
            )

    def _parse(self, lines: Iterable[Line]) -> dict[bytes, grants.Namespaces]:
        found = grants.parse(lines)
        if found != self._grants:
            self._grants = found
            self._metrics.keys.set(len(found.namespaces))
            self._metrics.disabled_keys.set(len(found.faults))
            for fault in found.faults:
                log.error("%s", fault)
            if found.namespaces:
                log.info("Keys in %s: %d", self._folder, len(found.namespaces))
            else:
                log.error("Nobody is admitted: there is no valid key in %s.", self._folder)
        return found.namespaces
