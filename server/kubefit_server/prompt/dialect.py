"""What a template can express, learnt by rendering small chats with it."""

from dataclasses import dataclass
from typing import Any, Self

from kubefit_server.prompt.template import Template, TemplateError
from kubefit_server.reply.formats import CALL_FORMATS, REASONING_FORMATS, CallFormat

_USER = {"role": "user", "content": "Hello"}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "A key"}}}
_TOOLS = [
    {
        "type": "function",
        "function": {"name": "probe", "description": "ToolProbe", "parameters": _PARAMETERS},
    }
]


def _calling(*values: str) -> list[dict[str, Any]]:
    calls = [
        {"id": id, "type": "function", "function": {"name": "probe", "arguments": {"key": id}}}
        for id in values
    ]
    results = [{"role": "tool", "content": "Done", "tool_call_id": id} for id in values]
    return [_USER, {"role": "assistant", "content": "", "tool_calls": calls}, *results]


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
    shows_tools: bool
    has_parallel_calls: bool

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
        called = render(_calling("FirstCall"), tools=_TOOLS)
        calls = next((n for n, f in CALL_FORMATS.items() if _signature(f) in called), None)
        if REASONING_FORMATS["harmony"].before_content in source:
            # Its template writes past calls in another order than the model writes new ones.
            reasoning = calls = "harmony"
        return cls(
            reasoning_format=reasoning,
            call_format=calls,
            has_system="SystemProbe"
            in render([{"role": "system", "content": "SystemProbe"}, _USER]),
            shows_tools="ToolProbe" in called,
            has_parallel_calls="OtherCall"
            in render(_calling("FirstCall", "OtherCall"), tools=_TOOLS),
        )
