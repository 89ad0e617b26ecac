"""Puts a chat into the shape that its template can express."""

import hashlib
import json
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from kubefit_core.http.errors import ApiError
from kubefit_server.json_shape import check_shape
from kubefit_server.parsing.formats import CALL_FORMATS, REASONING_FORMATS
from kubefit_server.prompt.dialect import Dialect
from kubefit_server.prompt.messages import ChatMessage, EarlierCall, Tool


def template_tools(tools: list[Tool]) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {
                "name": t.name,
                "description": t.description,
                "parameters": _without_null_defaults(t.parameters),
            },
        }
        for t in tools
    ]


def _without_null_defaults(schema: Any) -> Any:
    """They say nothing, and gpt-oss's template fails on them."""
    if not isinstance(schema, dict):
        return schema
    stated = (item for item in schema.items() if item != ("default", None))
    return {key: _without_null_defaults(value) for key, value in stated}


def describe_tools(call_format: str, tools: list[dict[str, Any]]) -> str:
    """For a template that writes calls but never shows the tools."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in tools)
    example = CALL_FORMATS[call_format].spell("NAME", '{"PARAMETER": "VALUE"}')
    return f"You can call these tools:\n{listed}\n\nTo call one, write:\n{example}"


def template_messages(turns: list[ChatMessage], dialect: Dialect) -> list[dict[str, Any]]:
    turns = _link_results(turns)
    if not dialect.has_parallel_calls:
        turns = _one_call_a_turn(turns)
    turns = _place_system(turns, dialect)
    if dialect.must_alternate:
        turns = _alternate(turns)
    return [_message(turn, dialect) for turn in turns]


def _link_results(turns: list[ChatMessage]) -> list[ChatMessage]:
    """Gives each call an id, and each result its call's id and name: Ollama's API has no ids."""
    linked: list[ChatMessage] = []
    unanswered: dict[str | None, EarlierCall] = {}
    for number, turn in enumerate(turns):
        if turn.calls:
            calls = [replace(c, id=c.id or f"call_{number}_{n}") for n, c in enumerate(turn.calls)]
            turn, unanswered = replace(turn, calls=calls), {call.id: call for call in calls}
        elif turn.role == "tool" and unanswered:
            named = (call for call in unanswered.values() if call.name == turn.name)
            call = unanswered.get(turn.call_id) or next(named, next(iter(unanswered.values())))
            del unanswered[call.id]
            turn = replace(turn, call_id=call.id, name=call.name)
        linked.append(turn)
    return linked


def _one_call_a_turn(turns: list[ChatMessage]) -> list[ChatMessage]:
    groups: list[list[ChatMessage]] = [[]]
    by_call: dict[str | None, list[ChatMessage]] = {}
    for turn in turns:
        if turn.calls:
            first, *others = turn.calls
            split = [
                replace(turn, calls=[first]),
                *(ChatMessage("assistant", calls=[c]) for c in others),
            ]
            groups += [[each] for each in split]
            by_call = {group[0].calls[0].id: group for group in groups[-len(split) :]}
        elif turn.role == "tool" and turn.call_id in by_call:
            by_call[turn.call_id].append(turn)
        else:
            groups.append([turn])
    return [turn for group in groups for turn in group]


def _joined(first: ChatMessage, second: ChatMessage) -> ChatMessage:
    return replace(second, content="\n\n".join(filter(None, (first.content, second.content))))


def _place_system(turns: list[ChatMessage], dialect: Dialect) -> list[ChatMessage]:
    """Templates drop or refuse system messages that they do not expect: the user says those."""
    placed: list[ChatMessage] = []
    for turn in turns:
        if turn.role == "system" and placed and placed[-1].role == "system":
            turn = _joined(placed.pop(), turn)
        placed.append(turn)
    for number, turn in enumerate(placed):
        expected = dialect.has_system and (not number or dialect.has_later_system)
        if turn.role == "system" and not expected:
            placed[number] = replace(turn, role="user")
    return placed


def _alternate(turns: list[ChatMessage]) -> list[ChatMessage]:
    """Joins turns of one speaker, and gives one who was passed over the least to say."""
    taken: list[ChatMessage] = []
    for turn in turns:
        last = taken[-1] if taken else ChatMessage("system")
        if turn.role == last.role in ("user", "assistant") and not last.calls:
            turn = _joined(taken.pop(), turn)
        elif (last.role, turn.role) in (("system", "assistant"), ("tool", "user")):
            taken.append(ChatMessage("assistant" if turn.role == "user" else "user", "OK"))
        taken.append(turn)
    return taken


def _message(turn: ChatMessage, dialect: Dialect) -> dict[str, Any]:
    short = bool(dialect.call_format and CALL_FORMATS[dialect.call_format].short_ids)

    def call_id(id: str | None) -> str:
        id = id or ""
        return hashlib.sha256(id.encode()).hexdigest()[:9] if short and len(id) != 9 else id

    content, reasoning = turn.content, turn.reasoning
    if turn.role == "assistant" and dialect.reasoning_format:
        markers = REASONING_FORMATS[dialect.reasoning_format]
        thought, closed, rest = content.partition(markers.closer)
        if closed and thought.lstrip().startswith(markers.opener):
            content, reasoning = rest.lstrip(), thought.partition(markers.opener)[2].strip()
    message: dict[str, Any] = {"role": turn.role, "content": content}
    if reasoning:
        message["reasoning_content"] = reasoning
        if not (content and turn.calls):  # gpt-oss's template refuses all three together
            message["thinking"] = reasoning
    if turn.name:
        message["name"] = turn.name
    if turn.role == "tool":
        message["tool_call_id"] = call_id(turn.call_id)
    if turn.calls:
        message["tool_calls"] = [
            {
                "id": call_id(call.id),
                "type": "function",
                "function": {"name": call.name, "arguments": _arguments(call.arguments)},
            }
            for call in turn.calls
        ]
        if dialect.calls_as_text:
            message["content"] = None
            for function in (call["function"] for call in message["tool_calls"]):
                function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return message


def _arguments(arguments: str | dict[str, Any]) -> dict[str, Any]:
    """Templates need an object. A model's own broken JSON must not end the conversation."""
    if isinstance(arguments, dict):
        return arguments
    with suppress(msgspec.DecodeError, ApiError):
        check_shape(data := arguments.strip().encode() or b"{}", len(arguments))
        return msgspec.json.decode(data, type=dict[str, Any])
    return {"arguments": arguments}
