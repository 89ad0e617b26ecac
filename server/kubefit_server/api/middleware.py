"""What every request passes through: the key, the body's limit, errors, and its end being counted.

The handler is cancelled when its client disconnects, and whatever it held is freed.
"""

import asyncio
import logging

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kubefit_core.http import key_exchange
from kubefit_core.http.addressing import check_addressee
from kubefit_core.http.errors import ApiError
from kubefit_core.http.protocols import protocol_of
from kubefit_core.http.receiving import (
    LOAD_HEADER,
    Disconnected,
    check_size,
    read_body,
    while_connected,
)
from kubefit_core.memory.limits import max_body_bytes
from kubefit_core.units import KIB
from kubefit_server.api.callers import Callers
from kubefit_server.api.responses import error_response
from kubefit_server.lifecycle import State
from kubefit_server.requests.memory_budget import Ticket

log = logging.getLogger("kubefit")

_OPEN_PATHS = frozenset({"/", "/healthz", "/readyz", "/metrics", "/activity", key_exchange.PATH})
# A waiting request's connection, tasks and frames: measured with 1,000 of them queued.
_REQUEST_BYTES = 20 * KIB


async def _never() -> Message:
    return await asyncio.Future()


class Guard:
    def __init__(self, app: ASGIApp, state: State, paths: set[str], callers: Callers) -> None:
        self._app = app
        self._paths = paths
        self._state = state
        self._max_body = max_body_bytes(state.plan.context)
        self._callers = callers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        state, headers = self._state, dict(scope["headers"])
        try:
            check_addressee(headers, state.name)
            if scope["path"] in _OPEN_PATHS and scope["method"] in ("GET", "HEAD"):
                return await self._app(scope, receive, send)
        except ApiError as error:
            return await error_response(error, scope["path"])(scope, receive, send)
        ticket = scope["ticket"] = Ticket(state.budget)

        async def sending(message: Message) -> None:
            if not ticket.status:
                ticket.status = message["status"]
                message["headers"] = [
                    *message["headers"],
                    (b"x-request-id", ticket.id.encode()),
                    (LOAD_HEADER.encode(), b"%d" % state.requests),
                ]
                if state.draining:
                    message["headers"].append((b"connection", b"close"))
            elif not message.get("more_body"):
                ticket.answered = True
            await send(message)

        state.requests += 1
        try:
            ticket.caller = self._callers.identify(protocol_of(scope["path"]), headers)
            await self._admit(headers, receive, ticket)
            async with while_connected(receive, lambda: ticket.answered):
                await self._app(scope, _never, sending)
        except Disconnected:
            ticket.outcome = "cancelled"
        except Exception as error:
            if not isinstance(error, ApiError):
                log.exception("A request to %r failed", scope["path"])
                error = ApiError(500, "internal_error", "The server failed; its log says how.")
            ticket.fail(error)
            if not ticket.status:
                await error_response(error, scope["path"])(scope, _never, sending)
        finally:
            state.requests -= 1
            ticket.close()
            state.metrics.end_request(self._endpoint(scope), ticket)

    def _endpoint(self, scope: Scope) -> str:
        if route := scope.get("route"):
            return str(route.path)
        return scope["path"] if scope["path"] in self._paths else "other"

    async def _admit(self, headers: dict[bytes, bytes], receive: Receive, ticket: Ticket) -> None:
        check_size(int(headers.get(b"content-length", 0)), self._max_body)
        ticket.take(_REQUEST_BYTES)
        await read_body(receive, ticket.body, self._max_body, ticket.take)
