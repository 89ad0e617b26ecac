"""Builds a grammar in llguidance's dialect of Lark."""

import json
import re
from typing import Any

from llguidance import LLMatcher


class Lark:
    """Collects definitions, and gives equal ones the same name.

    Names in capitals are terminals, which match text. Other names are rules.
    """

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[tuple[str, str, str], str] = {}
        self._count = 0

    def new_name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def define(self, name: str, body: str) -> None:
        self._lines.append(f"{name}: {body}")

    def rule(self, body: str, options: str = "") -> str:
        return self._named("rule", options, body)

    def terminal(self, body: str) -> str:
        return self._named("TERMINAL", "", body)

    def text(self, start: str) -> str:
        return "\n".join([f"start: {start}", *self._lines])

    def _named(self, stem: str, options: str, body: str) -> str:
        key = stem, options, body
        if key not in self._names:
            self._names[key] = self.new_name(stem)
            self.define(self._names[key] + options, body)
        return self._names[key]


def embedded(schema: dict[str, Any]) -> str:
    """Returns the body of a rule that llguidance's own compiler makes of a schema."""
    return f"%json {json.dumps(schema)}"


def fault_in(body: str) -> str | None:
    """Says why llguidance cannot compile a rule that refers to no other, if it cannot."""
    failed, messages = LLMatcher.validate_grammar_with_warnings(f"start: {body}")
    return re.sub(r"^at \d+\(\d+\): ", "", messages[0]) if failed else None
