"""Sends a request to a replica, and to another if that one fails before its first byte."""

import logging
import socket
from collections.abc import AsyncIterator

import aiohttp
from aiohttp import AddrInfoType

from kubefit_core.http.addressing import addressed_to
from kubefit_core.http.errors import ApiError
from kubefit_core.http.receiving import LOAD_HEADER
from kubefit_core.units import KIB
from kubefit_gateway import credentials, routing, streaming
from kubefit_gateway.call import Call
from kubefit_gateway.failures import described
from kubefit_gateway.holding import Holding
from kubefit_gateway.model import Model
from kubefit_gateway.replica import Replica

log = logging.getLogger("kubefit")

# A request may be what kills its replicas, so it does not get to try them all for ever.
_MOST_BREAKS = 3
# Another replica may have room, or already know a new alias.
_WORTH_ANOTHER = (404, 429)
_SILENT_SECONDS = 20
_PIECE_BYTES = 256 * KIB
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError)


def _socket(address: AddrInfoType) -> socket.socket:
    made = socket.socket(*address[:3])
    # Small buffers: what a slow client has not read waits in the server, which budgets for it.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 * KIB)
    # An answer may take any time, but a node that has lost power must not be waited for.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5)
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _SILENT_SECONDS * 1000)
    return made


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, socket_factory=_socket),
        timeout=aiohttp.ClientTimeout(sock_connect=2),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        skip_auto_headers=("Accept-Encoding",),
        read_bufsize=8 * KIB,
    )


async def _pieces(body: bytearray) -> AsyncIterator[memoryview]:
    """aiohttp would make two copies of a whole body, and keep one while the replica reads it."""
    for start in range(0, len(body), _PIECE_BYTES):
        yield memoryview(body)[start : start + _PIECE_BYTES]


class Relay:
    def __init__(self, session: aiohttp.ClientSession, holding: Holding) -> None:
        self._session, self._holding = session, holding

    async def __call__(self, call: Call, model: Model, *, hold: bool = True) -> None:
        """Without `hold`, it leaves the call unanswered if no replica serves."""
        route, breaks = None, 0
        declined: set[Replica] = set()
        while True:
            serving = model.serving
            if not serving:
                if not hold:
                    return None
                await self._holding.until_serving(call, model)
                continue
            choices = [replica for replica in serving if replica not in declined] or serving
            concurrency = model.plan.concurrency if model.plan else 1
            replica, spilled = routing.choose(choices, call.conversation, concurrency)
            model.metrics.routes[route or ("spilled" if spilled else "preferred")].inc()
            route, has_another = "retried", len(declined) + 1 < len(serving)
            replica.requests += 1
            try:
                async with await self._post_as_caller(call, model, replica) as response:
                    if (load := response.headers.get(LOAD_HEADER, "")).isdecimal():
                        replica.report(int(load))
                    if response.status == 503:
                        self._holding.doubt(model, replica)
                    elif response.status in _WORTH_ANOTHER and has_another:
                        declined.add(replica)
                    else:
                        return await streaming.pass_on(response, call)
            except ApiError:  # another may have the key already, or run a newer release
                if not has_another:
                    raise
                declined.add(replica)
            except (aiohttp.ClientError, TimeoutError) as error:
                self._holding.doubt(model, replica)
                log.warning("Pod %s/%s failed: %s", model.namespace, replica.name, described(error))
                breaks += not isinstance(error, _NEVER_SENT)
                if call.started or breaks == _MOST_BREAKS:
                    message = f"Pod {replica.name} stopped while it was answering. Try again."
                    raise ApiError(502, "replica_failed", message) from None
            finally:
                replica.requests -= 1

    async def _post_as_caller(
        self, call: Call, model: Model, replica: Replica
    ) -> aiohttp.ClientResponse:
        response = await self._post(call, model, replica)
        if response.status != 401:
            return response
        response.close()
        if not await credentials.renew(self._session, call, model, replica):
            raise credentials.not_a_key_of(model)
        return await self._post(call, model, replica)

    async def _post(self, call: Call, model: Model, replica: Replica) -> aiohttp.ClientResponse:
        headers = addressed_to(model.namespace, model.name) | {
            "Authorization": f"Bearer {credentials.credential(call, model, replica)}",
            "Content-Type": "application/json",
            "Content-Length": str(len(call.body)),
        }
        url, data = replica.url + call.endpoint, _pieces(call.body)
        return await self._session.post(url, data=data, headers=headers, allow_redirects=False)
