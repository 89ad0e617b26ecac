"""Parsers for the text between a tool call's markers. Each raises ValueError if it is not a call.

Every one accepts arguments as a JSON object, which is how a grammar forces them.
"""

# ruff: noqa: RUF001 (DeepSeek's markers use full-width bars)

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

Schemas = Mapping[str, dict[str, Any]]
"""Each tool's parameters, by its name."""


class ParsedCall(NamedTuple):
    name: str
    arguments: dict[str, Any]


# Models write raw line breaks in strings; NaN and Infinity are not JSON, so they stay text.
_JSON = json.JSONDecoder(strict=False, parse_constant=str)
_SEPARATORS = re.compile(r"[\s;,]*")
_GEMMA_PARTS = re.compile(
    r'<\|"\|>(?P<text>.*?)<\|"\|>|"(?:[^"\\]|\\.)*"|(?<=[{,])\s*(?P<key>[^\s:,{}\[\]"<][^:,{}"<]*):',
    re.DOTALL,
)


def _call(name: object, arguments: object) -> ParsedCall:
    if isinstance(arguments, str):
        arguments = _JSON.decode(arguments.strip() or "{}")
    if not isinstance(name, str) or not name.strip() or not isinstance(arguments, dict):
        raise ValueError("not a call")
    return ParsedCall(name.strip(), arguments)


def _matches(pattern: str, text: str) -> list[re.Match[str]]:
    if not (found := list(re.finditer(pattern, text, re.DOTALL))):
        raise ValueError("not a call")
    return found


def _values(text: str) -> Iterator[Any]:
    position = 0
    while (gap := _SEPARATORS.match(text, position)) and gap.end() < len(text):
        value, position = _JSON.raw_decode(text, gap.end())
        yield from value if isinstance(value, list) else [value]


def json_objects(text: str, _: Schemas) -> list[ParsedCall]:
    """Reads `{"name": …, "arguments": …}`, alone, in a row or in a list."""
    values = list(_values(text.replace("<|python_tag|>", "")))
    if not values or not all(isinstance(value, dict) for value in values):
        raise ValueError("not a call")
    return [_call(v.get("name"), v.get("arguments", v.get("parameters")) or {}) for v in values]


def mistral(text: str, _: Schemas) -> list[ParsedCall]:
    parts = (part.partition("[ARGS]") for part in text.split("[TOOL_CALLS]"))
    return [
        _call(head.partition("[CALL_ID]")[0], arguments or None) for head, _, arguments in parts
    ]


def deepseek(text: str, _: Schemas) -> list[ParsedCall]:
    pattern = (
        r"<｜tool▁call▁begin｜>(?:function<｜tool▁sep｜>([^\n{]+)\n```json(.*?)```\s*"
        r"|(.*?)<｜tool▁sep｜>(.*?))<｜tool▁call▁end｜>"
    )
    return [_call(m[1] or m[3], m[2] or m[4]) for m in _matches(pattern, text)]


def deepseek_markup(text: str, _: Schemas) -> list[ParsedCall]:
    parameter = r'<｜DSML｜parameter name="(.*?)" string="(true|false)">(.*?)</｜DSML｜parameter>'
    calls = []
    for invoke in _matches(r'<｜DSML｜invoke name="(.*?)">(.*?)</｜DSML｜invoke>', text):
        arguments = {
            key: value if is_text == "true" else _JSON.decode(value)
            for key, is_text, value in re.findall(parameter, invoke[2], re.DOTALL)
        }
        calls.append(_call(invoke[1], arguments or invoke[2]))
    return calls


def qwen_markup(text: str, schemas: Schemas) -> list[ParsedCall]:
    """Nothing is escaped here, so a closing tag counts only where the markup goes on from it."""
    parameter = r"\s*<parameter=([^>]*)>\n?(.*?)\n?</parameter>(?=\s*(?:<parameter=|\Z))"
    calls = []
    for function in _matches(r"\s*<function=([^>]*)>(.*?)</function>\s*(?=<function=|\Z)", text):
        schema = schemas.get(function[1], {})
        if not function[2].lstrip().startswith("<parameter="):
            calls.append(_call(function[1], function[2]))
            continue
        if re.sub(parameter, "", function[2], flags=re.DOTALL).strip():
            raise ValueError("not a call")
        arguments = {
            key: _typed(value, _kinds(_at(schema, "properties", key), schema))
            for key, value in re.findall(parameter, function[2], re.DOTALL)
        }
        calls.append(_call(function[1], arguments))
    return calls


def _typed(text: str, kinds: list[object]) -> Any:
    """This markup does not quote strings, so only the schema tells `42` from `"42"`."""
    try:
        value = _JSON.decode({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text
    return text if "string" in kinds and not (value is None and "null" in kinds) else value


def _at(schema: object, *path: str) -> Any:
    for key in path:
        schema = schema.get(key) if isinstance(schema, dict) else None
    return schema


def _kinds(schema: object, root: object) -> list[object]:
    """Returns the types that a schema allows."""
    kinds: list[object] = []
    pending, seen = [schema], set()
    while pending:
        if not isinstance(each := pending.pop(), dict) or id(each) in seen:
            continue
        seen.add(id(each))
        kinds += _list(each.get("type"))
        values = [*_list(each.get("enum")), each.get("const")]
        kinds += ["string" for value in values if isinstance(value, str)]
        pending += [o for key in ("anyOf", "oneOf", "allOf") for o in _list(each.get(key))]
        if isinstance(reference := each.get("$ref"), str):
            pending.append(_at(root, *reference.split("/")[1:]))
    return kinds


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def gemma(text: str, _: Schemas) -> list[ParsedCall]:
    """Reads JSON with bare keys, and a token of its own for a quotation mark."""

    def as_json(part: re.Match[str]) -> str:
        if part["key"]:
            return json.dumps(part["key"]) + ":"
        return part[0] if part["text"] is None else json.dumps(part["text"])

    (call,) = _matches(r"\Acall:([^{]+)(.*)", text)
    return [_call(call[1], _GEMMA_PARTS.sub(as_json, call[2]))]


def harmony(text: str, _: Schemas) -> list[ParsedCall]:
    (call,) = _matches(r"\A.*?to=(?:functions\.)?([^\s<]+).*?<\|message\|>(.*)", text)
    return [_call(call[1], call[2])]
