"""Reads a request's JSON, whatever content type it claims, within limits on its shape."""

import codecs
import itertools
import re
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from kubefit_core.limits import MAX_JSON_CONTAINERS, MAX_JSON_DEPTH
from kubefit_server.errors import ApiError, invalid, unsupported

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[]{},"))
_DEPTH = dict(zip(b"[{]}", (1, 1, -1, -1), strict=True))
_TYPE_NAME = re.compile(r".*[\[-].*|str|int|bool|float|[A-Z]\w+")


class Body(BaseModel):
    """Null means unset. Unknown fields are ignored, unless known to change the answer."""

    model_config = ConfigDict(allow_inf_nan=False)

    refused: ClassVar[dict[str, tuple[Any, ...]]] = {}
    """Fields that are not supported, each with the values of it that change nothing."""

    @model_validator(mode="before")
    @classmethod
    def _unset_and_refuse(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = {key: value for key, value in data.items() if value is not None}
        for key in sorted(cls.refused.keys() & data.keys()):
            if data[key] not in (*cls.refused[key], "", [], {}):
                raise unsupported(key)
        return data


B = TypeVar("B", bound=Body)


def parse(shape: type[B], data: bytearray, max_values: int) -> B:
    data = data.removeprefix(codecs.BOM_UTF8) if data[:1] == b"\xef" else data
    _check_shape(data, max_values)
    try:
        return shape.model_validate_json(data)
    except ValidationError as error:
        # Of a union's failures, the one that got furthest is the one that was meant.
        errors = error.errors(include_input=False, include_url=False, include_context=False)
        worst = max(errors[:8], key=lambda each: len(each["loc"]))
        path = [f"[{p}]" if isinstance(p, int) else f".{p}" for p in worst["loc"]]
        param = "".join(p for p in path if p[0] == "[" or not _TYPE_NAME.fullmatch(p[1:]))[1:200]
        raise invalid(f"{param or 'The body'}: {worst['msg']}.", param or None) from None


def _check_shape(data: bytearray, max_values: int) -> None:
    """Parsed, a megabyte of `[],` takes twenty, and as many bad values make as many errors."""
    structure = data.translate(None, _NOT_STRUCTURE)
    if len(structure) <= MAX_JSON_DEPTH:
        return
    structure = bytearray()
    position = 0
    for count, string in enumerate(_STRING.finditer(data)):  # type: ignore[arg-type,unused-ignore]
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
