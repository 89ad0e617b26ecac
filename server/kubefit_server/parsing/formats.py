"""How each family of models marks its reasoning and its tool calls."""

# ruff: noqa: RUF001 (DeepSeek's markers use full-width bars)

from collections.abc import Callable
from dataclasses import dataclass

from kubefit_server.parsing import calls


@dataclass(frozen=True)
class ReasoningFormat:
    """The markers around a thought, and any that come before the content."""

    opener: str
    closer: str
    before_content: str = ""


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """The markers of a family's tool calls, and their parser.

    Two calls are spelt: opener, before_name, NAME, after_name, ARGUMENTS, between, NAME,
    after_name, ARGUMENTS, after_arguments, closer.
    """

    opener: str
    """Empty if an answer that is a JSON object is a call."""
    closer: str = ""
    """Empty if calls run to the end of the answer."""
    before_name: str = ""
    after_name: str = ""
    between: str | None
    """None if an answer holds one call."""
    after_arguments: str = ""
    read: Callable[[str, calls.Schemas], list[calls.ParsedCall]]
    short_ids: bool = False
    """Its templates insist on call ids of nine characters."""

    def spell(self, name: str, arguments: str) -> str:
        start = self.opener + self.before_name + name + self.after_name
        return start + arguments + self.after_arguments + self.closer


REASONING_FORMATS = {
    "harmony": ReasoningFormat(
        "<|channel|>analysis<|message|>",
        "<|end|><|start|>assistant",
        before_content="<|channel|>final<|message|>",
    ),
    "gemma": ReasoningFormat("<|channel>thought", "<channel|>"),
    "mistral": ReasoningFormat("[THINK]", "[/THINK]"),
    "think": ReasoningFormat("<think>", "</think>"),
}


def _deepseek(before_name: str, after_name: str, after_arguments: str) -> CallFormat:
    start, end = "<｜tool▁call▁begin｜>" + before_name, after_arguments + "<｜tool▁call▁end｜>"
    return CallFormat(
        opener="<｜tool▁calls▁begin｜>",
        closer="<｜tool▁calls▁end｜>",
        before_name=start,
        after_name=after_name,
        between=end + start,
        after_arguments=end,
        read=calls.deepseek,
    )


def _deepseek_markup(block: str) -> CallFormat:
    return CallFormat(
        opener=f"<｜DSML｜{block}>",
        closer=f"</｜DSML｜{block}>",
        before_name='\n<｜DSML｜invoke name="',
        after_name='">\n',
        between='\n</｜DSML｜invoke>\n<｜DSML｜invoke name="',
        after_arguments="\n</｜DSML｜invoke>\n",
        read=calls.deepseek_markup,
    )


CALL_FORMATS = {
    "harmony": CallFormat(
        opener="<|channel|>commentary to=functions.",
        after_name=" <|constrain|>json<|message|>",
        between=None,
        read=calls.harmony,
    ),
    "qwen": CallFormat(
        opener="<tool_call>",
        closer="</tool_call>",
        before_name='\n{"name": "',
        after_name='", "arguments": ',
        between='}\n</tool_call>\n<tool_call>\n{"name": "',
        after_arguments="}\n",
        read=calls.json_objects,
    ),
    "qwen-markup": CallFormat(
        opener="<tool_call>",
        closer="</tool_call>",
        before_name="\n<function=",
        after_name=">\n",
        between="\n</function>\n</tool_call>\n<tool_call>\n<function=",
        after_arguments="\n</function>\n",
        read=calls.qwen_markup,
    ),
    "mistral-list": CallFormat(
        opener="[TOOL_CALLS]",
        before_name='[{"name": "',
        after_name='", "arguments": ',
        between='}, {"name": "',
        after_arguments="}]",
        read=calls.json_objects,
        short_ids=True,
    ),
    "mistral": CallFormat(
        opener="[TOOL_CALLS]",
        after_name="[ARGS]",
        between="[TOOL_CALLS]",
        read=calls.mistral,
        short_ids=True,
    ),
    "deepseek-fenced": _deepseek("function<｜tool▁sep｜>", "\n```json\n", "\n```"),
    "deepseek": _deepseek("", "<｜tool▁sep｜>", ""),
    "deepseek-functions": _deepseek_markup("function_calls"),
    "deepseek-tools": _deepseek_markup("tool_calls"),
    "gemma": CallFormat(
        opener="<|tool_call>",
        closer="<tool_call|>",
        before_name="call:",
        between="<tool_call|><|tool_call>call:",
        read=calls.gemma,
    ),
    "llama": CallFormat(
        opener="",
        before_name='{"name": "',
        after_name='", "parameters": ',
        between=None,
        after_arguments="}",
        read=calls.json_objects,
    ),
}
