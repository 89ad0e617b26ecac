"""Validates a user's schema, and finished answers against it."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import Any

import jsonschema_rs

from kubefit_core.http.errors import ApiError, invalid
from kubefit_server.schema import patterns
from kubefit_server.schema.keywords import ANNOTATIONS, look_up, map_subschemas

CPU_SECONDS = 2
_QUOTED_CHARACTERS = 200


@contextmanager
def cpu_limit() -> Iterator[None]:
    """Ends this process if the block takes too long. The front then fails the request.

    A few lines of schema can take exponential time, and Python cannot interrupt compiled code. So
    the timer's signal is left to its default action.
    """
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def cleaned(schema: Any) -> Any:
    """Returns the schema without what is often malformed and restricts nothing."""
    if not isinstance(schema, dict):
        return schema
    # Serializers write null for a keyword that is not set.
    result = {
        key: value
        for key, value in schema.items()
        if key not in ANNOTATIONS and (value is not None or key == "const")
    }
    _gather_required(result)
    if isinstance(pattern := result.get("pattern"), str):
        result["pattern"] = patterns.standard(pattern)
    if isinstance(by_pattern := result.get("patternProperties"), dict):
        result["patternProperties"] = {patterns.standard(k): v for k, v in by_pattern.items()}
    if isinstance(required := result.get("required"), list):
        result["required"] = list({repr(name): name for name in required}.values())
    return map_subschemas(result, cleaned)


def _gather_required(schema: dict[str, Any]) -> None:
    """Draft 3 says `"required": true` in the property itself, and many still write it so."""
    if isinstance(schema.get("required"), bool):
        del schema["required"]
    properties, listed = schema.get("properties"), schema.get("required", [])
    if isinstance(properties, dict) and isinstance(listed, list):
        marked = [
            name
            for name, each in properties.items()
            if isinstance(each, dict) and each.get("required") is True
        ]
        if marked:
            schema["required"] = listed + marked


def readable_part(schema: dict[str, Any]) -> dict[str, Any]:
    """Returns the schema without its keywords that mean nothing, such as `"type": "str"`.

    An agent passes on the tools of others, and one slip in one of them must not stop it.
    """

    def readable(part: Any) -> Any:
        if not isinstance(part, dict):
            return part if isinstance(part, bool | list) else True
        part = map_subschemas(part, readable)
        return {key: value for key, value in part.items() if means_something(key, value)}

    def means_something(keyword: str, value: Any) -> bool:
        if keyword == "$ref":
            return isinstance(value, str) and look_up(schema, value) is not True
        alone = map_subschemas({keyword: value}, lambda s: True if isinstance(s, dict) else s)
        try:
            jsonschema_rs.Draft7Validator(alone, offline=True)
        except jsonschema_rs.ValidationError:
            return False
        return True

    with cpu_limit():
        try:
            validator_for(schema, "The schema")
        except ApiError:
            return dict(readable(cleaned(schema)))
    return schema


def validator_for(schema: dict[str, Any], subject: str) -> jsonschema_rs.Validator:
    """Raises ApiError if the schema is malformed or refers to another, which is never fetched."""
    # Clients often leave `$schema` out of a schema in an older draft, so those are tried too.
    drafts = (
        jsonschema_rs.validator_cls_for(schema),
        jsonschema_rs.Draft202012Validator,
        jsonschema_rs.Draft7Validator,
        jsonschema_rs.Draft4Validator,
    )
    undeclared = {key: value for key, value in cleaned(schema).items() if key != "$schema"}
    errors = []
    for draft in drafts:
        try:
            return draft(undeclared, offline=True, validate_formats=True)
        except jsonschema_rs.ValidationError as error:
            errors.append(error)
    raise invalid(f"{subject} cannot be used: {_describe(errors[0])}.")


def check(schema: dict[str, Any], text: str, subject: str) -> None:
    """Raises an error that names the keyword, unless `text` is JSON that meets the schema."""
    schema = readable_part(schema)  # one that had to be whole was rejected before the answer began
    try:
        # As decimals, numbers are compared exactly as they were written.
        value = json.loads(text, parse_float=Decimal)
        with cpu_limit():
            validator_for(schema, subject).validate(value)
    except jsonschema_rs.ValidationError as error:
        keyword = error.kind.name
        raise ApiError(
            400,
            "schema_violation",
            f"{subject} breaks the keyword `{keyword}` of its schema: {_describe(error)}. That "
            "can be checked only once it is written. Ask again, or state the rule in the prompt.",
        ) from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        reason = f"{subject} cannot be read as JSON: {error!s:.{_QUOTED_CHARACTERS}}."
        raise ApiError(400, "schema_violation", reason) from None


def _describe(error: jsonschema_rs.ValidationError) -> str:
    place = "".join(f"/{step}" for step in error.instance_path)
    message = error.message
    if len(message) > 2 * _QUOTED_CHARACTERS:  # it quotes the value first, and ends with the rule
        message = f"{message[:_QUOTED_CHARACTERS]} … {message[-_QUOTED_CHARACTERS:]}"
    return f"at {place[:_QUOTED_CHARACTERS]}, {message}" if place else message
