"""Embeddings as JSON, which is sent a part at a time because it is five times their size."""

import asyncio
import math
from array import array
from collections.abc import AsyncIterator, Callable

from fastapi import Response
from msgspec import Raw, json

from kubefit_core.http.errors import invalid
from kubefit_server.api.responses import StreamResponse, json_response

_VECTORS_AT_ONCE = 16
_PLACEHOLDER = b"\0"  # JSON never has this byte, so it can mark where the vectors go


def check_dimensions(dimensions: int | None, embedding_length: int) -> None:
    if dimensions and dimensions > embedding_length:
        message = f"`dimensions` is {dimensions}, and this model has {embedding_length}."
        raise invalid(message, "dimensions")


def normalized(vector: bytes, dimensions: int | None) -> list[float]:
    """Cuts a float32 vector to `dimensions`, and scales it to unit length."""
    values = array("f", vector)[:dimensions].tolist()
    scale = 1 / (math.hypot(*values) or 1)
    return [value * scale for value in values]


def vectors_response(
    vectors: list[bytes], item: Callable[[int, bytes], object], document: Callable[[object], object]
) -> Response:
    """`item` writes one vector, given its index. `document` wraps the list of those items."""

    def items_from(start: int) -> list[object]:
        part = vectors[start : start + _VECTORS_AT_ONCE]
        return [item(index, vector) for index, vector in enumerate(part, start)]

    if len(vectors) <= _VECTORS_AT_ONCE:
        return json_response(document(items_from(0)))

    async def parts() -> AsyncIterator[bytes]:
        head, _, tail = json.encode(document([Raw(_PLACEHOLDER)])).partition(_PLACEHOLDER)
        for start in range(0, len(vectors), _VECTORS_AT_ONCE):
            yield (b"," if start else head) + json.encode(items_from(start))[1:-1]
            await asyncio.sleep(0)  # lets other requests run
        yield tail

    return StreamResponse(parts(), "application/json")
