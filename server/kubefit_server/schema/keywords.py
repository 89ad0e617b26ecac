"""Which keywords of a schema restrict a value, and which hold other schemas."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

Schema = dict[str, Any] | bool

# Each of these holds a schema or a list of schemas.
_HOLDS_SCHEMAS = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames"),
}
_DEFINITIONS = {"$defs", "definitions"}
# Each of these maps names to schemas.
_NAMES_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies"}

RESTRICTING = {
    *_HOLDS_SCHEMAS,
    *_NAMES_SCHEMAS,
    *("$ref", "$dynamicRef", "$recursiveRef", "type", "const", "enum"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern", "format"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("required", "dependentRequired", "minProperties", "maxProperties"),
}
ANNOTATIONS = {"title", "description", "default", "examples", "deprecated", "$comment"}


def map_subschemas(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """Returns a copy in which `change` has replaced each schema directly inside it."""
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_SCHEMAS:
            result[keyword] = list(map(change, value)) if isinstance(value, list) else change(value)
        elif keyword in _NAMES_SCHEMAS | _DEFINITIONS and isinstance(value, dict):
            result[keyword] = {name: change(each) for name, each in value.items()}
    return result


def descend(schema: Any) -> Iterator[dict[str, Any]]:
    """Yields the schema and all those inside it, without following references."""
    if isinstance(schema, dict):
        yield schema
        children: list[Any] = []
        map_subschemas(schema, children.append)
        for child in children:
            yield from descend(child)


def look_up(document: dict[str, Any], reference: str) -> Any:
    """Returns what a `$ref` points to, or `True`, which allows anything, if it is not here."""
    base, _, fragment = reference.partition("#")
    target: Any = document
    if base:
        target = next((each for each in descend(target) if each.get("$id") == base), True)
    if fragment and not fragment.startswith("/"):
        return next((each for each in descend(target) if each.get("$anchor") == fragment), True)
    for step in unquote(fragment).split("/")[1:]:
        key = step.replace("~1", "/").replace("~0", "~")
        try:
            target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return True
    return target
