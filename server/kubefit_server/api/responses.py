"""Responses in both protocols."""

from collections.abc import AsyncIterator, Callable

import msgspec
from fastapi import Response
from starlette.types import Receive, Scope, Send

from kubefit_core.http.errors import ApiError
from kubefit_core.http.protocols import protocol_of

encode = msgspec.json.Encoder().encode


def json_response(
    body: object, status: int = 200, headers: dict[str, str] | None = None
) -> Response:
    return Response(encode(body), status, headers, "application/json")


def error_response(error: ApiError, path: str) -> Response:
    return json_response(protocol_of(path).error_document(error), error.status, error.headers)


class Stream(Response):
    """Sends its status with its first chunk, so a failure before that is a plain HTTP error, and
    one after it is the stream's last event."""

    def __init__(
        self,
        chunks: AsyncIterator[bytes],
        media_type: str,
        on_error: Callable[[ApiError], bytes] | None = None,
    ) -> None:
        self.media_type, self.background = media_type, None
        self.status_code = 200
        self.init_headers({"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})
        self._chunks = chunks
        self._on_error = on_error

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        first, last = await anext(self._chunks), b""
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": first, "more_body": True})
        try:
            async for chunk in self._chunks:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except ApiError as error:
            if not self._on_error:
                raise
            scope["ticket"].fail(error)
            last = self._on_error(error)
        await send({"type": "http.response.body", "body": last})
