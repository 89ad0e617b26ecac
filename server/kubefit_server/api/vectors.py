"""Embeddings as JSON, which is sent a part at a time because it is five times their size."""

import asyncio
import base64
import math
import struct
from array import array
from collections.abc import AsyncIterator, Callable

from fastapi import Response
from msgspec import Raw

from kubefit_core.http.errors import invalid
from kubefit_server.api.responses import Stream, encode, json_response
from kubefit_server.requests.served_model import Model

_PART = 16
_PLACE = Raw(b"\0")


def check_dimensions(dimensions: int | None, model: Model) -> None:
    if dimensions and dimensions > model.embedding_length:
        message = f"`dimensions` is {dimensions}, and this model has {model.embedding_length}."
        raise invalid(message, "dimensions")


def unit(vector: bytes, dimensions: int | None) -> list[float]:
    values = array("f", vector)[:dimensions].tolist()
    scale = 1 / (math.hypot(*values) or 1)
    return [value * scale for value in values]


def as_base64(values: list[float]) -> str:
    return base64.b64encode(struct.pack(f"<{len(values)}f", *values)).decode()


def vectors_response(
    vectors: list[bytes], item: Callable[[int, bytes], object], document: Callable[[object], object]
) -> Response:
    def items(start: int) -> list[object]:
        return [item(start + n, vector) for n, vector in enumerate(vectors[start : start + _PART])]

    if len(vectors) <= _PART:
        return json_response(document(items(0)))

    async def parts() -> AsyncIterator[bytes]:
        head, _, tail = encode(document([_PLACE])).partition(bytes(_PLACE))
        for start in range(0, len(vectors), _PART):
            yield (b"," if start else head) + encode(items(start))[1:-1]
            await asyncio.sleep(0)
        yield tail

    return Stream(parts(), "application/json")
