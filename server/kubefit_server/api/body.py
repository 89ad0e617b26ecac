"""Reads a request's JSON, whatever content type it claims, within limits on its shape."""

import codecs
import re
from functools import cache
from typing import Any, ClassVar

from pydantic import AliasChoices, BaseModel, ConfigDict, ValidationError, model_validator

from kubefit_core.http.errors import unsupported
from kubefit_server.api.body_errors import explain
from kubefit_server.api.known_fields import ADVICE, NeutralValues
from kubefit_server.json_shape import check_shape

_SURROGATE = re.compile(rb"\\u[dD][89a-fA-F]")
# These match the escapes of UTF-16's surrogates. A high one must be followed by a low one.
_HIGH, _LOW = rb"[dD][89abAB][0-9a-fA-F]{2}", rb"[dD][c-fC-F][0-9a-fA-F]{2}"
_LONE_SURROGATE = re.compile(rb"\\u(?:%b(?!\\u%b)|(?<!\\u%b\\u)%b)" % (_HIGH, _LOW, _HIGH, _LOW))


def without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value is not None}


class Body(BaseModel):
    """Null means unset. Unknown fields are ignored, unless known to change the answer."""

    model_config = ConfigDict(allow_inf_nan=False)

    refused: ClassVar[NeutralValues] = {}
    """The fields that would change the answer. Those that the class lacks are refused."""
    advice: ClassVar[str] = "Leave it out."
    """The next step that the error for a refused field gives."""

    @classmethod
    @cache
    def declared(cls) -> frozenset[str]:
        """Gives the name of each field, in all its spellings."""
        names = set(cls.model_fields)
        for field in cls.model_fields.values():
            if isinstance(field.validation_alias, AliasChoices):
                names.update(map(str, field.validation_alias.choices))
        return frozenset(names)

    @model_validator(mode="before")
    @classmethod
    def _unset_and_refuse(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = without_nulls(data)
        for key in sorted((cls.refused.keys() & data.keys()) - cls.declared()):
            if data[key] not in (*cls.refused[key], "", [], {}):
                raise unsupported(key, ADVICE.get(key, cls.advice))
        return data


def parse(body_class: type[Body], data: bytearray, max_values: int) -> Body:
    if data.startswith(codecs.BOM_UTF8):
        data = data[len(codecs.BOM_UTF8) :]
    check_shape(data, max_values)
    if _SURROGATE.search(data):
        _replace_lone_surrogates(data)
    try:
        return body_class.model_validate_json(data)
    except ValidationError as error:
        raise explain(error, data) from None


def _replace_lone_surrogates(data: bytearray) -> None:
    """JavaScript sends half of an emoji when a string is cut inside one. It becomes U+FFFD."""
    # With the escaped backslashes blanked out, each backslash that is left starts an escape.
    for half in _LONE_SURROGATE.finditer(data.replace(b"\\\\", b"  ")):
        data[half.start() : half.end()] = rb"\ufffd"
