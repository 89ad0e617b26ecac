"""The kinds of response that all protocols use."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from fastapi import Response
from msgspec import Raw, json, msgpack
from starlette.types import Receive, Scope, Send

from kubefit_core.http.errors import ApiError
from kubefit_core.http.protocols import protocol_of


def json_response(
    document: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(json.encode(document), status, headers, "application/json")


def error_response(error: ApiError, path: str) -> Response:
    return json_response(protocol_of(path).error_document(error), error.status, error.headers)


def token_logprobs(packed: bytes) -> Raw:
    """Writes one token's log probabilities as JSON. As objects they take five times the memory."""

    def entry(piece: bytes, logprob: float) -> dict[str, Any]:
        return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}

    chosen, *likeliest = (entry(*pair) for pair in msgpack.decode(packed))
    return Raw(json.encode(chosen | {"top_logprobs": likeliest}))


class DeferredResponse(Response):
    """Leaves the wait for the real response to the middleware, once the router has returned.

    By then the parsed body has been freed, and so have the router's frames. Were it to wait inside
    the router, a request would hold 35 KiB and not 29, and the 1,024 that docs/api.md lets wait
    would not fit the queue's memory.
    """

    def __init__(self, respond: Callable[[], Awaitable[Response]]) -> None:
        self._respond = respond

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["state"]["respond"] = self._respond


class StreamResponse(Response):
    """Sends its status with its first chunk, unlike Starlette's `StreamingResponse`.

    So a failure before then is a plain HTTP error. A later one is the stream's last event.
    """

    def __init__(self, chunks: AsyncIterator[bytes], media_type: str) -> None:
        self.media_type, self.status_code = media_type, 200
        self.init_headers({"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        first, last = await anext(self._chunks), b""
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": first, "more_body": True})
        try:
            async for chunk in self._chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except ApiError as error:
            scope["state"]["context"].fail(error)
            last = protocol_of(scope["path"]).error_event(error)
        await send({"type": "http.response.body", "body": last})
