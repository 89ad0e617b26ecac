"""Receives what a client sends over ASGI: a body, within limits, and perhaps a disconnect."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from kubefit_core.http.errors import ApiError
from kubefit_core.units import format_bytes

_BODY_SECONDS = 60

Receive = Callable[[], Awaitable[Mapping[str, Any]]]


class Disconnected(Exception):
    """The client left before it was answered."""


def check_size(size: int, limit: int) -> None:
    if size > limit:
        message = f"The body is over the limit of {format_bytes(limit)}. Send less."
        raise ApiError(413, "request_too_large", message)


async def read_body(
    receive: Receive, body: bytearray, limit: int, take: Callable[[int], None]
) -> None:
    """Appends to `body`. `take` is told of each part's size, and raises if there is no room."""
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                check_size(len(body) + len(message["body"]), limit)
                take(len(message["body"]))
                body += message["body"]
                if not message.get("more_body"):
                    return
    except TimeoutError:
        raise ApiError(408, "timeout", f"The body took over {_BODY_SECONDS} s.") from None
    raise Disconnected


@asynccontextmanager
async def while_connected(receive: Receive, answered: Callable[[], bool]) -> AsyncIterator[None]:
    """Cancels the block, and raises Disconnected, if the client leaves before it is answered."""

    # A timeout with no deadline is asyncio's way to cancel a block without ending its task.
    async def expire_on_disconnect() -> None:
        await receive()
        if not answered():
            cancellation.reschedule(0)

    try:
        async with asyncio.timeout(None) as cancellation:
            watching = asyncio.create_task(expire_on_disconnect())
            try:
                yield
            finally:
                watching.cancel()
    except TimeoutError:
        raise Disconnected from None
