"""The server's life: listen at once, load, serve, and on a signal drain."""

import asyncio
import gc
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn
import uvloop

from kubefit_core import pod
from kubefit_core.errors import KubefitError
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec
from kubefit_server.app import make_app
from kubefit_server.state import State

log = logging.getLogger("kubefit")

# A Service goes on sending new requests for a moment after its pod is told to stop.
_LINGER_SECONDS = 3
# Longer than clients and load balancers keep an idle connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 620
_STALLED_READER_SECONDS = 60


class _Http(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def run(name: str, spec: ModelSpec, plan: Plan, host: str, port: int) -> None:
    """Returns after a drain. Raises KubefitError if the model cannot be served."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    uvloop.run(_serve(State(name, spec, plan), _listen(host, port)))


def _listen(host: str, port: int) -> socket.socket:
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
    log.info("Listening on http://%s:%d", host, listener.getsockname()[1])
    return listener


async def _serve(state: State, listener: socket.socket) -> None:
    http = _Http(
        uvicorn.Config(
            make_app(state),
            lifespan="off",
            ws="none",
            proxy_headers=False,
            log_config=None,
            access_log=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
    )
    signals: asyncio.Queue[None] = asyncio.Queue()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, signals.put_nowait, None)
    gc.freeze()
    listening = asyncio.create_task(http.serve([listener]))
    running = asyncio.create_task(state.run())
    draining = asyncio.create_task(_drain(state, signals))
    await asyncio.wait([running, draining], return_when=asyncio.FIRST_COMPLETED)

    cause = running.exception() if running.done() else "It was told to stop."
    state.draining, state.closed = True, f"The server is shutting down. {cause}"
    if state.supervisor:
        state.supervisor.close(state.closed)
    http.should_exit = True
    await listening
    draining.cancel()
    running.cancel()
    with suppress(asyncio.CancelledError):
        await running


async def _drain(state: State, signals: "asyncio.Queue[None]") -> None:
    """After one signal running requests may finish; a second ends them."""
    await signals.get()
    state.draining = True
    log.info("Finishing %d requests", state.requests)
    if pod.PLAN_ENV in os.environ and state.up:
        await asyncio.sleep(_LINGER_SECONDS)
    state.closed = "The server is shutting down. Try again."
    with suppress(TimeoutError):
        async with asyncio.timeout(pod.DRAIN_SECONDS - _LINGER_SECONDS):
            while state.requests and signals.empty():
                await asyncio.sleep(0.05)
