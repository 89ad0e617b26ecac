"""Reads a request's JSON, whatever content type it claims, within limits on its shape."""

import codecs
import re
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from kubefit_server.errors import invalid, unsupported
from kubefit_server.json_shape import check_shape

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
    check_shape(data, max_values)
    try:
        return shape.model_validate_json(data)
    except ValidationError as error:
        # Of a union's failures, the one that got furthest is the one that was meant.
        errors = error.errors(include_input=False, include_url=False, include_context=False)
        worst = max(errors[:8], key=lambda each: len(each["loc"]))
        path = [f"[{p}]" if isinstance(p, int) else f".{p}" for p in worst["loc"]]
        param = "".join(p for p in path if p[0] == "[" or not _TYPE_NAME.fullmatch(p[1:]))[1:200]
        raise invalid(f"{param or 'The body'}: {worst['msg']}.", param or None) from None
