"""Minimal chat templates, one for each way of writing tool calls."""

# ruff: noqa: RUF001

from typing import NamedTuple


class Family(NamedTuple):
    calls: str
    """Jinja for the calls in `message`, one of which is `f`."""
    controls: tuple = ()
    """Its markers that are single tokens."""
    extra: str = ""

    @property
    def template(self):
        return (
            "{% if tools %}Tools: {{ tools | tojson }}\n{% endif %}"
            "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}"
            "{% for call in message.tool_calls %}{% set f = call.function %}"
            + self.calls
            + "{% endfor %}<|im_end|>\n{% endfor %}<|im_start|>assistant\n"
            + self.extra
        )


ARGUMENTS = "{{ f.arguments | tojson }}"
DEEPSEEK = (
    *(f"<｜tool▁{word}▁{end}｜>" for word in ("calls", "call") for end in ("begin", "end")),
    "<｜tool▁sep｜>",
)
FAMILIES = {
    "qwen": Family(
        "<tool_call>\n{{ f | tojson }}\n</tool_call>",
        ("<tool_call>", "</tool_call>", "<think>", "</think>"),
        "{% if enable_thinking is false %}<think></think>{% endif %}",
    ),
    "qwen-markup": Family("<tool_call>\n<function={{ f.name }}>" + ARGUMENTS),
    "llama": Family('{"name": "{{ f.name }}", "parameters": ' + ARGUMENTS + "}"),
    "mistral-list": Family("[TOOL_CALLS][{{ f | tojson }}]", ("[TOOL_CALLS]",)),
    "mistral": Family("[TOOL_CALLS]{{ f.name }}[ARGS]" + ARGUMENTS, ("[TOOL_CALLS]", "[ARGS]")),
    "deepseek": Family(
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>{{ f.name }}<｜tool▁sep｜>" + ARGUMENTS,
        DEEPSEEK,
    ),
    "deepseek-fenced": Family(
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>"
        "{{ f.name + f.arguments }}",
        DEEPSEEK,
    ),
    "deepseek-functions": Family(
        '<｜DSML｜function_calls><｜DSML｜invoke name="{{ f.name }}">' + ARGUMENTS, ("｜DSML｜",)
    ),
    "deepseek-tools": Family(
        '<｜DSML｜tool_calls><｜DSML｜invoke name="{{ f.name }}">' + ARGUMENTS, ("｜DSML｜",)
    ),
    "gemma": Family(
        "<|tool_call>call:{{ f.name }}" + ARGUMENTS, ("<|tool_call>", "<tool_call|>", '<|"|>')
    ),
    "harmony": Family(
        "{% if loop.first %}to=functions.{{ f.name }}" + ARGUMENTS + "{% endif %}",
        (
            "<|channel|>",
            "<|message|>",
            "<|end|>",
            "<|start|>",
            "<|constrain|>",
            "<|call|>",
            "<|return|>",
        ),
        "{# <|channel|>final<|message|> #}",
    ),
}
