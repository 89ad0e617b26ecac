"""Writes the llguidance grammar for an answer that must be JSON, or a tool call."""

# ruff: noqa: RUF001 (DeepSeek's markers use full-width bars)

import json
import re
from typing import Any

from llguidance import LLMatcher

from kubefit_core.limits import MAX_SCHEMA_BYTES
from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_server.errors import ApiError, invalid
from kubefit_server.prompt.messages import Chat, Tool
from kubefit_server.reply.formats import CallFormat, ReasoningFormat

_MARKER = re.compile(r"(<(?!/?｜DSML)[^<>]+>|\[/?[A-Z_]+\]|｜DSML｜)")
# With the layout fixed, the grammar alone supplies more of the tokens, and a model with nothing to
# say cannot write white space until the context ends.
_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}


def _json(schema: dict[str, Any], subject: str, lenient: bool = False) -> str:
    options = _LAYOUT | {"coerce_one_of": True, "lenient": lenient}
    text = json.dumps(schema | {"x-guidance": options})
    if len(text) > MAX_SCHEMA_BYTES:
        raise invalid(f"{subject} has {len(text)} bytes, and the limit is {MAX_SCHEMA_BYTES}.")
    rule = f"%json {text}"
    failed, errors = LLMatcher.validate_grammar_with_warnings(f"start: {rule}")
    if failed:
        reason = re.sub(r"^at \d+\(\d+\): ", "", " ".join(errors[0].split()))
        raise invalid(f"{subject} cannot be used: {reason[:300]}")
    return rule


class Grammar:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._rules = ["TEXT: /(?s:.+)/", r"SPACE: /[ \t\n]{1,8}/"]

    def for_schema(self, schema: dict[str, Any]) -> str:
        return self._finish(self._rule(_json(schema, "The JSON Schema")))

    def for_chat(
        self,
        chat: Chat,
        reasoning: ReasoningFormat | None,
        calls: CallFormat | None,
        thinking: bool,
    ) -> str | None:
        """None if the answer is free. `calls` is None if it may not call tools."""
        required = chat.tool_choice == "required"
        bound = any(tool.strict for tool in chat.tools) or not chat.parallel_calls
        if chat.schema is None and not (calls and (required or bound)):
            return None
        options = []
        if calls:
            after_text = not required and chat.schema is None
            options.append(self._calls(chat, calls, after_text))
        if not required:
            content = "TEXT" if not calls or calls.opener else r"/\s*[^\s{](?s:.*)/"
            if chat.schema is not None:
                content = self._rule(_json(chat.schema, "The JSON Schema"))
            options.append(
                f"{self._literal(reasoning.before_content if reasoning else '')} {content}"
            )
        thought = ""
        if reasoning:
            thought = f"{self._text_until(reasoning.closer)} SPACE?"
            if not thinking:
                thought = f"({self._literal(reasoning.opener)} {thought})?"
        return self._finish(f"{thought} ({' | '.join(options)})")

    def _calls(self, chat: Chat, calls: CallFormat, after_text: bool) -> str:
        tools = [tool for tool in chat.tools if chat.only_tool in (None, tool.name)]
        call = self._rule(" | ".join(self._call(tool, calls) for tool in tools))
        opener = self._literal(calls.opener)
        if after_text and calls.opener:
            opener = self._text_until(calls.opener)
        more = ""
        if calls.between and chat.parallel_calls and not chat.only_tool:
            more = f"({self._literal(calls.between)} {call})*"
        end = self._literal(calls.after_arguments + calls.closer)
        return f"{opener} {self._literal(calls.before_name)} {call} {more} {end}"

    def _call(self, tool: Tool, calls: CallFormat) -> str:
        schema = tool.parameters | {"type": "object"}
        if schema.get("properties") is not None:
            schema.setdefault("additionalProperties", False)
        subject = f"The schema of the tool {tool.name}"
        try:
            arguments = _json(schema, subject, lenient=not tool.strict)
        except ApiError:
            if tool.strict:
                raise
            arguments = _json({"type": "object"}, subject)
        return f"{self._literal(tool.name + calls.after_name)} {self._rule(arguments)}"

    def _pieces(self, text: str) -> list[str]:
        """To llguidance, control tokens and user-defined ones in angle brackets are not text."""
        pieces: list[str | int] = [""]
        for piece in _MARKER.split(text):
            token = self._vocabulary.specials.get(piece)
            if token is not None and (piece[0] == "<" or self._vocabulary.is_control(token)):
                pieces += [token, ""]
            else:
                pieces[-1] = f"{pieces[-1]}{piece}"
        return [
            f"<[{piece}]>" if isinstance(piece, int) else json.dumps(piece, ensure_ascii=False)
            for piece in pieces
            if piece != ""
        ]

    def _literal(self, text: str) -> str:
        return " ".join(self._pieces(text))

    def _text_until(self, marker: str) -> str:
        first, *rest = self._pieces(marker)
        head = f"TEXT? {first}"
        if first.startswith('"'):
            # Text ends by itself at a token that is not text; otherwise at the first match.
            head = self._rule(head, "[lazy]") if not rest else self._rule(head, name="TEXT")
        return " ".join([head, *rest])

    def _rule(self, body: str, options: str = "", name: str = "rule") -> str:
        name += str(len(self._rules))
        self._rules.append(f"{name}{options}: {body}")
        return name

    def _finish(self, start: str) -> str:
        grammar = "\n".join([f"start: {start}", *self._rules])
        if len(grammar) > 4 * MAX_SCHEMA_BYTES:
            raise invalid(f"The schemas together have more than {4 * MAX_SCHEMA_BYTES} bytes.")
        return grammar
