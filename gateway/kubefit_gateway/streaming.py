"""Passes an answer on as it arrives, and no faster than the client reads."""

import aiohttp

from kubefit_core.http.errors import ApiError
from kubefit_core.units import KIB
from kubefit_gateway.call import Call

_PASSED_ON = frozenset(
    {
        b"cache-control",
        b"content-length",
        b"content-type",
        b"retry-after",
        b"www-authenticate",
        b"x-accel-buffering",
        b"x-request-id",
        b"x-should-retry",
    }
)
_LONGEST_KEPT = 32 * KIB


async def pass_on(response: aiohttp.ClientResponse, call: Call) -> None:
    """Half an event is kept back, so that an error can follow whenever the replica dies."""
    content, send = response.content, call.send
    data = await content.readany()
    headers = [header for header in response.raw_headers if header[0].lower() in _PASSED_ON]
    call.give_back(len(call.body))
    call.body = bytearray()
    is_stream = response.content_type == call.protocol.stream_type
    call.event_end = end = call.protocol.event_end if is_stream else b""
    await call.start(response.status, headers)
    while not content.at_eof():
        rest = b""
        if not data.endswith(end):
            whole, found, half = data.rpartition(end)
            if len(half) < _LONGEST_KEPT:
                data, rest = whole + found, half
        await send({"type": "http.response.body", "body": data, "more_body": True})
        data = rest + await content.readany()
    await call.end(data)


async def end_with(error: ApiError, call: Call) -> None:
    """An answer that is no stream of events is left cut short, which is an error to clients."""
    call.outcome = error.outcome
    if call.event_end:
        await call.end(call.protocol.error_event(error))
