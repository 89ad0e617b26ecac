"""The server's life: listen at once, load, serve, and on a signal drain."""

import asyncio
import gc
import logging
import os
from contextlib import suppress
from importlib import import_module

import uvloop

from kubefit_core import pod
from kubefit_core.http.listening import Http, listen
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec
from kubefit_server.lifecycle import State
from kubefit_server.threads import in_background

log = logging.getLogger("kubefit")

# A Service goes on sending new requests for a moment after its pod is told to stop.
_LINGER_SECONDS = 5


def run(name: str, spec: ModelSpec, plan: Plan, host: str, port: int) -> None:
    """Returns after a drain. Raises KubefitError if the model cannot be served."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    uvloop.run(_serve(State(name, spec, plan), host, port))


async def _serve(state: State, host: str, port: int) -> None:
    running = asyncio.create_task(state.run())
    # FastAPI takes as long to import as a small model takes to load, so the two overlap.
    await in_background(lambda: import_module("kubefit_server.api.app"))
    from kubefit_server.api.app import make_app

    http = Http(make_app(state))
    gc.freeze()
    listening = asyncio.create_task(http.serve([listen(host, port)]))
    draining = asyncio.create_task(_drain(state, http.signals))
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
    # No replica takes over from one that goes to sleep, and a gateway holds what is refused here.
    if pod.PLAN_ENV in os.environ and state.up and not state.usage.going_to_sleep:
        await asyncio.sleep(_LINGER_SECONDS)
    state.closed = "The server is shutting down. Try again."
    with suppress(TimeoutError):
        async with asyncio.timeout(pod.DRAIN_SECONDS - _LINGER_SECONDS):
            while state.requests and signals.empty():
                await asyncio.sleep(0.05)
