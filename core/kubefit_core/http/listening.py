"""The listening socket, and uvicorn on it."""

import asyncio
import logging
import resource
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn

from kubefit_core.errors import KubefitError
from kubefit_core.http.connection import Connection

log = logging.getLogger("kubefit")

# Longer than clients and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 620
_STALLED_READER_SECONDS = 60
_UNUSED_SECONDS = 60
_BACKLOG = 4096  # the most that Linux allows by default


def allow_many_sockets() -> None:
    """The usual soft limit, 1,024, is fewer than the connections that are allowed."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class Http(uvicorn.Server):
    """Leaves signals to its owner, who finds them in `signals`."""

    def __init__(self, app: Callable[..., Any]) -> None:
        config = uvicorn.Config(
            app,
            http=Connection,
            backlog=_BACKLOG,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        allow_many_sockets()
        self.signals: asyncio.Queue[None] = asyncio.Queue()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self.signals.put_nowait, None)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def listen(host: str, port: int, purpose: str = "Listening") -> socket.socket:
    # A pod's one address may be of either family.
    both = host in ("0.0.0.0", "::") and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            ("::" if both else host, port), family=family, dualstack_ipv6=both
        )
    except OSError as error:
        raise KubefitError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None
    # The kernel then drops a client that has stopped reading, which frees what it held.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _STALLED_READER_SECONDS * 1000)
    # It also keeps a backlog of those that have yet to send. A client that opens thousands of
    # connections before it uses any would otherwise have them closed as idle.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_DEFER_ACCEPT, _UNUSED_SECONDS)
    log.info("%s on http://%s:%d", purpose, host, listener.getsockname()[1])
    return listener
