"""State machines that sort an answer's text as it arrives.

A state consumes what it can of the pending text, and returns True if another should go on. Text
that looks like a tool call but cannot be read as one is content: nothing is dropped.
"""

from collections.abc import Callable, Iterable
from typing import Literal

import msgspec

from kubefit_server.parsing.calls import Schemas
from kubefit_server.parsing.formats import REASONING_FORMATS, CallFormat, ReasoningFormat


class Part(msgspec.Struct):
    """A piece of content or of reasoning, or one whole tool call."""

    kind: Literal["content", "reasoning", "call"]
    text: str
    """For a call, its arguments as JSON."""
    name: str = ""


class Reader:
    """Reads reasoning and calls that stand between markers. With neither, all is content."""

    def __init__(
        self,
        reasoning: ReasoningFormat | None,
        calls: CallFormat | None,
        schemas: Schemas,
        thinking: bool,
    ) -> None:
        self._reasoning, self._calls, self._schemas = reasoning, calls, schemas
        self._state: Callable[[], bool] = self._in_reasoning if thinking else self._at_start
        self._pending = ""
        self._parts: list[Part] = []
        self._ended = False
        self._searched = 0
        # White space beside a marker is layout, so it is held until text follows it.
        self._space = ""
        self._after_marker = thinking
        self._plain = not (reasoning or calls or thinking)

    def feed(self, text: str, control: bool = False) -> list[Part]:
        if control and not self._is_markup(text):
            return []
        if self._plain:
            return [Part("content", text)] if text else []
        self._pending += text
        while self._state():
            pass
        parts, self._parts = self._parts, []
        return parts

    def finish(self) -> list[Part]:
        self._ended = True
        parts = self.feed("")
        if self._space and self._state == self._in_content:
            parts.append(Part("content", self._space))
        return parts

    def _is_markup(self, control: str) -> bool:
        markers = [self._reasoning.opener, self._reasoning.closer] if self._reasoning else []
        markers += [self._calls.opener] if self._calls else []
        return self._state == self._in_call or any(control in marker for marker in markers)

    def _enter(self, state: Callable[[], bool]) -> bool:
        self._state, self._space, self._after_marker, self._searched = state, "", True, 0
        return True

    def _emit(self, kind: Literal["content", "reasoning"], text: str) -> None:
        text = text.lstrip() if self._after_marker else self._space + text
        if kind == "reasoning" or self._calls:
            kept = text.rstrip()
            text, self._space = kept, text[len(kept) :]
        if text:
            self._after_marker = False
            self._parts.append(Part(kind, text))

    def _emit_until(self, kind: Literal["content", "reasoning"], *markers: str) -> bool:
        text, found, self._pending = scan(self._pending, markers)
        if self._ended and not found:
            text, self._pending = text + self._pending, ""
        self._emit(kind, text)
        return bool(found)

    def _emit_calls(self, text: str) -> bool:
        assert self._calls
        try:
            calls = self._calls.read(text, self._schemas)
            parts = [
                Part("call", msgspec.json.encode(arguments).decode(), name.encode().decode())
                for name, arguments in calls
            ]
        except (ValueError, RecursionError):
            return False
        if not self._calls.opener and any(call.name not in self._schemas for call in calls):
            return False
        self._parts += parts
        return True

    def _at_start(self) -> bool:
        text = self._pending.lstrip()
        opener = self._reasoning.opener if self._reasoning else ""
        bare_calls = self._calls and not self._calls.opener
        if opener and text.startswith(opener):
            self._pending = text[len(opener) :]
            return self._enter(self._in_reasoning)
        if (opener or bare_calls) and opener.startswith(text) and not self._ended:
            return False
        if bare_calls and text.startswith("{"):
            return self._enter(self._in_call)
        self._state = self._in_content
        return True

    def _in_reasoning(self) -> bool:
        assert self._reasoning
        if not self._emit_until("reasoning", self._reasoning.closer):
            return False
        self._reasoning = None
        return self._enter(self._at_start)

    def _in_content(self) -> bool:
        openers = [self._calls.opener] if self._calls and self._calls.opener else []
        if not self._emit_until("content", *openers):
            return False
        self._state, self._searched = self._in_call, 0
        return True

    def _in_call(self) -> bool:
        assert self._calls
        text, closer = self._pending, self._calls.closer
        # A closer may stand inside an argument, so one that ends no call is passed over.
        while closer and (end := text.find(closer, self._searched)) >= 0:
            if self._emit_calls(text[:end]):
                self._pending = text[end + len(closer) :]
                return self._enter(self._in_content)
            self._searched = end + 1
        self._searched = max(self._searched, len(text) - len(closer))
        if self._ended and not self._emit_calls(text):
            self._emit("content", self._calls.opener + text)
        return False


class HarmonyReader(Reader):
    """Reads gpt-oss's answer: a series of messages, each with a header that says its kind."""

    _BODY = "<|message|>"
    _END = "<|end|>"

    def _is_markup(self, control: str) -> bool:
        return True

    def _at_start(self) -> bool:
        header, found, body = self._pending.partition(self._BODY)
        if not found:
            if self._ended and "<|" not in header:
                self._emit("content", header)
            return False
        if "to=" in header and self._calls:
            return self._enter(self._in_call)
        self._pending = body
        return self._enter(self._in_reasoning if "analysis" in header else self._in_content)

    def _in_reasoning(self) -> bool:
        return self._emit_until("reasoning", self._END) and self._enter(self._at_start)

    def _in_content(self) -> bool:
        return self._emit_until("content", self._END) and self._enter(self._at_start)

    def _in_call(self) -> bool:
        message, found, rest = self._pending.partition(self._END)
        if not found and not self._ended:
            return False
        if not self._emit_calls(message):
            self._emit("content", message.partition(self._BODY)[2])
        self._pending = rest
        return self._enter(self._at_start)


def reader_for(
    reasoning: ReasoningFormat | None, calls: CallFormat | None, schemas: Schemas, thinking: bool
) -> Reader:
    kind = HarmonyReader if reasoning is REASONING_FORMATS["harmony"] else Reader
    return kind(reasoning, calls, schemas, thinking)


def scan(text: str, markers: Iterable[str]) -> tuple[str, str | None, str]:
    """Returns the text before the first marker, that marker, and the rest.

    With no marker found, the rest is any ending that more text could turn into one.
    """
    found, at, held = None, len(text), len(text)
    for marker in markers:
        if 0 <= (index := text.find(marker)) < at:
            found, at = marker, index
        index = text.find(marker[0], max(0, len(text) - len(marker) + 1))
        while 0 <= index < held and not marker.startswith(text[index:]):
            index = text.find(marker[0], index + 1)
        if 0 <= index < held:
            held = index
    if found:
        return text[:at], found, text[at + len(found) :]
    return text[:held], None, text[held:]
