"""Reduces a schema to what a grammar can enforce, spelt in one way.

A keyword that cannot be enforced is left out where it stands, and the rest of the schema stays.
So the result allows all that the schema does, and perhaps more.
"""

from typing import Any, cast

import jsonschema_rs

from kubefit_server.schema import patterns
from kubefit_server.schema.keywords import Schema, descend, look_up, map_subschemas
from kubefit_server.schema.lark import embedded, fault_in

BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_COMBINING = {"$ref", "allOf", "anyOf"}
_BY_TYPE: dict[str, set[str]] = {
    "null": set(),
    "boolean": set(),
    "integer": {*BOUNDS, "multipleOf"},
    "number": {*BOUNDS, "multipleOf"},
    "string": {"minLength", "maxLength", "pattern", "format"},
    "array": {"prefixItems", "items", "minItems", "maxItems", "uniqueItems"},
    "object": {
        *("properties", "required", "additionalProperties", "patternProperties"),
        *("propertyNames", "minProperties", "maxProperties"),
    },
}
_ENFORCED = {"type", "enum", "oneOf"}.union(_COMBINING, *_BY_TYPE.values())
_COUNTS = {f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties")}
# The formats that llguidance knows, and pydantic's names for some of them.
_FORMATS = {
    **{name: name for name in ("date-time", "date", "time", "duration", "uuid")},
    **{name: name for name in ("email", "hostname", "ipv4", "ipv6", "uri")},
    **{f"uuid{version}": "uuid" for version in range(1, 9)},
}
# A bound beyond this, such as the largest float, would make a huge expression and stop nothing.
_LARGEST_BOUND = 10**30
_DEFINITIONS = "#/$defs/"


class LoosenedSchema:
    """A loosened schema, whose `root` and `definitions` refer to one another as `#/$defs/NAME`."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        self._names: dict[str, str] = {}
        self.definitions: dict[str, Schema] = {}
        self.root = self._loosen(document)

    def resolved(self, schema: Schema) -> Schema:
        """Returns what the schema refers to, if it is only a reference."""
        if isinstance(schema, dict) and schema.keys() == {"$ref"}:
            return self.definitions[schema["$ref"].removeprefix(_DEFINITIONS)]
        return schema

    def standing_alone(self, schema: dict[str, Any]) -> dict[str, Any]:
        """Returns a part of the schema, with the definitions that it needs."""
        needed: dict[str, Schema] = {}
        pending: list[Schema] = [schema]
        while pending:
            for each in descend(pending.pop()):
                name = each.get("$ref", "").removeprefix(_DEFINITIONS)
                if name and name not in needed:
                    needed[name] = self.definitions[name]
                    pending.append(needed[name])
        return schema | {"$defs": needed} if needed else schema

    def _loosen(self, original: Any) -> Schema:
        if not isinstance(original, dict):
            return original is not False
        if original.get("not") in ({}, True):
            return False
        schema = {key: value for key, value in _modern(original).items() if key in _ENFORCED}
        # An older draft's validator has passed over the keywords that it does not know.
        jsonschema_rs.meta.validate(map_subschemas(schema, lambda _: True))
        schema = map_subschemas(schema, self._loosen)
        for keyword in _COUNTS & schema.keys():
            schema[keyword] = int(schema[keyword])
        if "$ref" in schema:
            schema["$ref"] = self._define(schema["$ref"])
        if "oneOf" in schema:
            schema.setdefault("allOf", []).append({"anyOf": _exclusive(schema.pop("oneOf"))})
        _loosen_string(schema)
        for keyword in BOUNDS & schema.keys():
            if abs(schema[keyword]) > _LARGEST_BOUND:
                del schema[keyword]
        return _simplest(schema)

    def _define(self, reference: str) -> str:
        if reference not in self._names:
            name = self._names[reference] = f"definition{len(self._names)}"
            self.definitions[name] = self._loosen(look_up(self._document, reference))
        return _DEFINITIONS + self._names[reference]


def _modern(original: dict[str, Any]) -> dict[str, Any]:
    """Replaces the spellings of older drafts, and writes `const` as an `enum` of one."""
    schema = dict(original)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema["items"]
        schema["items"] = schema.get("additionalItems", True)
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if "const" in schema:
        schema["enum"] = [schema["const"]]
    return schema


def _exclusive(options: list[Schema]) -> list[Schema]:
    """Rewrites the options of a `oneOf` for an `anyOf`.

    An option that asks only for one key is met by any object with that key, so the others must do
    without it. Other overlaps are left to the check.
    """

    def only_key(option: Schema) -> list[str]:
        if isinstance(option, dict) and option.keys() - {"type"} == {"required"}:
            return list(option["required"]) if len(option["required"]) == 1 else []
        return []

    keys = {index: key for index, option in enumerate(options) for key in only_key(option)}
    result = []
    for index, option in enumerate(options):
        absent = {key: False for other, key in keys.items() if other != index}
        result.append({"allOf": [option, {"properties": absent}]} if absent else option)
    return result


def _loosen_string(schema: dict[str, Any]) -> None:
    if known := _FORMATS.get(schema.pop("format", "")):
        schema["format"] = known
    if "pattern" in schema:
        schema["pattern"] = patterns.without_assertions(schema["pattern"])
        if fault_in(embedded({"type": "string", "pattern": schema["pattern"]})):
            del schema["pattern"]


def _simplest(schema: dict[str, Any]) -> Schema:
    """Splits a schema, where it can be, into one for each type with only that type's keywords."""
    if schema.keys() == {"allOf"} and len(schema["allOf"]) == 1:
        return cast(Schema, schema["allOf"][0])
    if "type" not in schema or "enum" in schema or _COMBINING & schema.keys():
        return schema or True
    types = schema["type"] if isinstance(schema["type"], list) else [schema["type"]]
    options = [
        {"type": name} | {key: value for key, value in schema.items() if key in _BY_TYPE[name]}
        for name in types
    ]
    return options[0] if len(options) == 1 else {"anyOf": options}
