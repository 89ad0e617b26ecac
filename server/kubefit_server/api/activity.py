"""Counts the requests that use the model. The operator scales on them."""

import math
import time

from starlette.types import ASGIApp, Receive, Scope, Send

from kubefit_core.activity import Activity
from kubefit_core.http.protocols import POST_PATHS

_LEAVING_SECONDS = 10  # from the operator's word to the kubelet's signal


class Usage:
    def __init__(self) -> None:
        self._open = self._ended = 0
        self._last = time.monotonic()
        self._leaving_until = -math.inf

    def restart_clock(self) -> None:
        self._last = time.monotonic()

    def activity(self, decoding: int, capabilities: tuple[str, ...]) -> Activity:
        """A request counts once, however many inputs it has: a second replica cannot split it."""
        running = min(self._open, decoding)
        return Activity(
            running=running,
            waiting=self._open - running,
            ended=self._ended,
            idle_seconds=0 if self._open else time.monotonic() - self._last,
            capabilities=capabilities,
        )

    def expect_sleep(self) -> None:
        self._leaving_until = time.monotonic() + _LEAVING_SECONDS

    @property
    def going_to_sleep(self) -> bool:
        return time.monotonic() < self._leaving_until

    def counting(self, app: ASGIApp) -> ASGIApp:
        async def counted(scope: Scope, receive: Receive, send: Send) -> None:
            if not POST_PATHS.get(scope["path"]) or scope["method"] != "POST":
                return await app(scope, receive, send)
            self._open += 1
            try:
                await app(scope, receive, send)
            finally:
                self._open -= 1
                self._ended += 1
                self.restart_clock()

        return counted
