"""What a template can express, learnt by rendering small chats with it."""

import json
from dataclasses import dataclass
from typing import Any, Self

from kubefit_server.parsing.formats import CALL_FORMATS, REASONING_FORMATS, CallFormat
from kubefit_server.prompt.template import Template, TemplateError

USER = {"role": "user", "content": "UserProbe"}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": "probe", "description": "ToolProbe", "parameters": _PARAMETERS},
    }
]


def _calling(as_text: bool, *ids: str) -> list[dict[str, Any]]:
    calls = []
    for id in ids:
        arguments = json.dumps({"key": id}) if as_text else {"key": id}
        function = {"name": "probe", "arguments": arguments}
        calls.append({"id": id, "type": "function", "function": function})
    turn = {"role": "assistant", "content": None if as_text else "", "tool_calls": calls}
    return [USER, turn, *({"role": "tool", "content": "Done", "tool_call_id": id} for id in ids)]


def _squeeze(text: str) -> str:
    return "".join(text.split())


def _signature(calls: CallFormat) -> str:
    start = calls.opener + calls.before_name + "probe"
    return _squeeze(start if calls.opener else start + calls.after_name + '{"key"')


@dataclass(frozen=True)
class Dialect:
    reasoning_format: str | None
    call_format: str | None
    has_system: bool
    has_later_system: bool
    must_alternate: bool
    """User and assistant must take turns, the user first."""
    shows_tools: bool
    has_parallel_calls: bool
    calls_as_text: bool
    """It wants a call as OpenAI sends one: null for content, and the arguments as a string."""

    @classmethod
    def of(cls, template: Template) -> Self:
        def render(messages: list[dict[str, Any]], **variables: Any) -> str:
            try:
                text = template.render(messages=messages, add_generation_prompt=True, **variables)
            except TemplateError:
                return ""
            return _squeeze(text)

        source = template.source
        reasoning = next((n for n, f in REASONING_FORMATS.items() if f.closer in source), None)
        as_text = "FirstCall" not in render(_calling(False, "FirstCall"), tools=_TOOLS)
        called = render(_calling(as_text, "FirstCall"), tools=_TOOLS)
        twice = render(_calling(as_text, "FirstCall", "OtherCall"), tools=_TOOLS)
        calls = next((n for n, f in CALL_FORMATS.items() if _signature(f) in called), None)
        if REASONING_FORMATS["harmony"].before_content in source:
            # Its template writes past calls in another order than the model writes new ones.
            reasoning = calls = "harmony"
        system, later = (
            {"role": "system", "content": text} for text in ("SystemProbe", "LaterSystemProbe")
        )
        chats = [[USER], _calling(as_text, "FirstCall")] if calls else [[USER]]
        with_later = render([system, USER, {"role": "assistant", "content": "Hi"}, later, USER])
        return cls(
            reasoning_format=reasoning,
            call_format=calls,
            has_system=all("SystemProbe" in render([system, *chat]) for chat in chats),
            has_later_system="LaterSystemProbe" in with_later
            and with_later.count("SystemProbe") > 1,
            must_alternate=bool(render([USER])) and render([USER, USER]).count("UserProbe") < 2,
            shows_tools="ToolProbe" in called,
            has_parallel_calls="OtherCall" in twice,
            calls_as_text=as_text and "FirstCall" in called,
        )
