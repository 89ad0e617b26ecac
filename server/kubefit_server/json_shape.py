"""Limits on JSON's shape, checked before it is parsed: parsed, 1 MiB of `[],` takes twenty."""

import itertools
import re

from kubefit_core.http.errors import ApiError
from kubefit_core.memory.limits import MAX_JSON_CONTAINERS, MAX_JSON_DEPTH

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_DEPTH = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))


def check_shape(data: bytes | bytearray, max_values: int) -> None:
    if len(data.translate(None, _NOT_STRUCTURE)) <= MAX_JSON_DEPTH:
        return
    structure = bytearray()
    position = 0
    for count, string in enumerate(_STRING.finditer(data)):
        _within(count, max_values, "strings")
        structure += data[position : string.start()].translate(None, _NOT_STRUCTURE)
        position = string.end()
    structure += data[position:].translate(None, _NOT_STRUCTURE)
    _within(structure.count(b","), max_values, "values")
    brackets = structure.replace(b",", b"")
    _within(len(brackets) // 2, MAX_JSON_CONTAINERS, "objects and arrays")
    depth = max(itertools.accumulate(map(_DEPTH.__getitem__, brackets)), default=0)
    _within(depth, MAX_JSON_DEPTH, "levels of nesting")


def _within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise ApiError(413, "request_too_large", f"The body has over {limit} {what}. Send less.")
